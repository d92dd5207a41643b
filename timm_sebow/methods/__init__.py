"""The ways to a model. Each reads from top to bottom, and returns what it made."""
