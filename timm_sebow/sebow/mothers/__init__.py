"""Cut a timm model into sections, and make learners of its own kind of block."""
