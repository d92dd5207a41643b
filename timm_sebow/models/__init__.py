"""Supernets, trees and look trees, and their timm entry points."""

from . import look_entry, sebow  # noqa: F401
from .looks import LookTree
from .network import Network, Trace
from .routed import RoutedModel
from .supernet import Supernet
from .tree import Tree

__all__ = ["LookTree", "Network", "RoutedModel", "Supernet", "Trace", "Tree"]
