"""Pickled table forests name this module."""

from ..tabular.scaling import Scaling

__all__ = ["Scaling"]
