"""From statistics to wiring: which nodes a tree has, where images leave it, and where its weights come from."""
