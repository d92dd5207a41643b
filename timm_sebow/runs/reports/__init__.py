"""What a run says about a model: its figures as text, and the frame of its report."""
