"""A run as named stages, with its plan and its folder."""
