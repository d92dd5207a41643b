"""Look trees: cascades of pretrained models with early exits. Start with `fit.py`."""

from . import registry  # noqa: F401
