"""Fitting a look tree: the features of each look, and the choice among their wirings."""
