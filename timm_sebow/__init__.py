"""Neural trees for timm. Importing this package registers its models with `timm.create_model`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import forest as _forest  # noqa: F401
from . import models as _models  # noqa: F401
from .topology import Topology

if TYPE_CHECKING:
    from .forest.estimator import BackpropForestClassifier
    from .hub.deployment import deploy
    from .hub.exporting import export
    from .hub.publishing import publish
    from .reports.explanation import explain

__version__ = "0.1.0"
__all__ = ["BackpropForestClassifier", "Topology", "__version__", "deploy", "explain", "export", "publish"]

# These need more than torch and timm, so they load on first use.
_LAZY = {
    "BackpropForestClassifier": ".forest.estimator",
    "deploy": ".hub.deployment",
    "explain": ".reports.explanation",
    "export": ".hub.exporting",
    "publish": ".hub.publishing",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
