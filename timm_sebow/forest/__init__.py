"""Back-propagation forests: the layer, and deep forests.

Kontschieder et al., "Deep Neural Decision Forests", ICCV 2015.
"""

from . import dndf  # noqa: F401
from .deep import DeepForest, ForestTrace

__all__ = ["DeepForest", "ForestTrace"]
