"""Back-propagation forests: Kontschieder et al., "Deep Neural Decision Forests", ICCV 2015."""

from . import registry, task  # noqa: F401
