"""What a run says about a model."""
