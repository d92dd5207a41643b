"""Neural trees for timm. Importing this package registers its models with `timm.create_model`."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

try:
    from . import forest as _forest  # noqa: F401
    from . import models as _models  # noqa: F401
except KeyboardInterrupt:
    # The command imports this before any code of its own runs, and torch takes seconds to load.
    if Path(sys.argv[0]).stem == "sebow" or sys.orig_argv[1:3] == ["-m", __name__]:
        sys.exit(130)
    raise
from .topology import Topology

if TYPE_CHECKING:
    from .api import calibrate, evaluate, export, fit, predict, search, train
    from .deployment.folding import deploy
    from .explaining.explanation import explain
    from .hub.publishing import publish
    from .tabular.estimator import BackpropForestClassifier

__version__ = "0.6.3"
__all__ = [
    "BackpropForestClassifier",
    "Topology",
    "__version__",
    "calibrate",
    "deploy",
    "evaluate",
    "explain",
    "export",
    "fit",
    "predict",
    "publish",
    "search",
    "train",
]

# These need more than torch and timm, so they load on first use.
_LAZY = {
    "BackpropForestClassifier": ".tabular.estimator",
    "deploy": ".deployment.folding",
    "explain": ".explaining.explanation",
    "publish": ".hub.publishing",
} | dict.fromkeys(["calibrate", "evaluate", "export", "fit", "predict", "search", "train"], ".api")


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
