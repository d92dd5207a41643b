"""Supernets and trees, and their timm entry points."""

from . import sebow  # noqa: F401
from .network import Network, Trace
from .supernet import Supernet
from .tree import Tree

__all__ = ["Network", "Supernet", "Trace", "Tree"]
