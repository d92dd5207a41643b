"""The jobs that run a trained model on images: `predict`, `evaluate`, and the pages of `explain`."""
