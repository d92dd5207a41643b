"""Recipes, the one loop, and evaluation."""
