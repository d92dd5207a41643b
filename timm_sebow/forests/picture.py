"""A deep forest in a few words, and in a picture."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..core.topology import Topology
from ..runs.reports.diagram import draw_tree
from ..runs.reports.overview import Overview, overview_of
from ..runs.reports.traffic import Traffic
from .deep import DeepForest

FOREST_LEVELS = 3


def draw_forest(counts: np.ndarray, names: Sequence[str]) -> str:
    """The top of one of a forest's complete trees, from its leaves' counts [K, L]. Bit d of a leaf is its turn d."""
    depth = counts.shape[1].bit_length() - 1
    levels = min(FOREST_LEVELS, depth)
    topology = Topology([[node // 2 for node in range(2 << level)] for level in range(levels)])
    below = counts.reshape(len(counts), -1, *[2] * levels).sum(1).T.reshape(-1, len(counts))
    traffic = Traffic(topology, (below * 1e6 / below.sum()).round().tolist())
    return draw_tree(topology, traffic, names, whole=levels == depth)


_FOREST = (
    "The picture shows the first levels of one of the forest's trees. Each box gives its share of the training "
    "images, and the classes that send a third or more of their images through it."
)


@overview_of.register
def _of_forest(forest: DeepForest) -> Overview:
    kind = "A deep neural decision forest"
    picture = partial(draw_forest, forest.forests[-1].counts[0].float().cpu().numpy()) if forest.num_classes else None
    return Overview(
        f"{kind} on {forest.backbone_name}", f"{kind} on `{forest.backbone_name}`", picture, caption=[_FOREST]
    )
