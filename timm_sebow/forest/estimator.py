"""Pickled table forests name this module."""

from ..tabular.estimator import BackpropForestClassifier

__all__ = ["BackpropForestClassifier"]
