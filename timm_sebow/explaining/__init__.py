"""What a model answers, and why."""
