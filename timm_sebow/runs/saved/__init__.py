"""Saved models: folders that are Hub repositories as they stand."""
