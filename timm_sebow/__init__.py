"""Neural trees for timm. Importing this package registers its models with `timm.create_model`."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

try:
    from . import forests, looks, sebow  # noqa: F401
except KeyboardInterrupt:
    # The command imports this before any code of its own runs, and torch takes seconds to load.
    if Path(sys.argv[0]).stem == "sebow" or sys.orig_argv[1:3] == ["-m", __name__]:
        sys.exit(130)
    raise
from .core.topology import Topology
from .sebow.losses import mixture_loss
from .sebow.network import Trace
from .sebow.selection import select_tree
from .sebow.senders import register_sender
from .sebow.supernet import Supernet
from .sebow.tree import Tree

if TYPE_CHECKING:
    from .api import calibrate, deploy, draw, evaluate, explain, export, fit, predict, publish, search, train
    from .forests.tables.estimator import BackpropForestClassifier

__version__ = "0.7.0"
__all__ = [
    "BackpropForestClassifier",
    "Supernet",
    "Topology",
    "Trace",
    "Tree",
    "__version__",
    "calibrate",
    "deploy",
    "draw",
    "evaluate",
    "explain",
    "export",
    "fit",
    "mixture_loss",
    "predict",
    "publish",
    "register_sender",
    "search",
    "select_tree",
    "train",
]


def __getattr__(name: str) -> Any:
    """The names that need more than torch and timm load on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = ".forests.tables.estimator" if name == "BackpropForestClassifier" else ".api"
    return getattr(import_module(module, __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
