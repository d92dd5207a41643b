"""Neural trees for timm. Importing this package registers its models with `timm.create_model`."""

from . import models as _models  # noqa: F401
from .topology import Topology

__version__ = "0.1.0"
__all__ = ["Topology", "__version__"]
