"""A model in forms that only classify: folded, exported, quantised."""
