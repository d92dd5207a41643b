"""SeBoW: Chen et al., "Self-born Wiring for Neural Trees", ICCV 2021. Start with `search.py`."""

from . import registry, tasks  # noqa: F401
