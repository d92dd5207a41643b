"""Which views of an image keep its class, as a linear probe shows."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.readings import MOST_GRID, layout, usual_depths
from ..core.symmetry import Symmetry, harmless_views
from ..data.chunks import Columns
from ..data.folds import even_sample
from ..training.loop import Trainer
from ..training.recipe import Recipe
from ..training.runtime import place

# The probe gets this many images of each class, within these bounds in all.
IMAGES_PER_CLASS = 20
MIN_IMAGES = 400
MAX_IMAGES = 2000


def probe_views(trainer: Trainer, pretrained: nn.Module | None, recipe: Recipe) -> Symmetry:
    """Ask a probe on training images about other subjects' mirrored and turned ones.

    Args:
        pretrained: A timm model. With none, or one that offers no inner maps, the probe reads random filters. Those
            are too weak to vouch for turns, so they decide on mirrors alone.
    """
    by_model = _inner_layouts(pretrained, trainer.accelerator.device)
    layouts = by_model or _random_layouts

    def read(images: Tensor, _: Tensor) -> Columns:
        thirds = images.tensor_split(3)
        turned = torch.cat([third.rot90(quarters, (2, 3)) for quarters, third in enumerate(thirds, 1)])
        return {"plain": layouts(images), "mirrored": layouts(images.flip(3)), "turned": layouts(turned)}

    train = trainer.sets["train"]
    classes = int(train.labels.max()) + 1
    rows = even_sample(train.labels, min(MAX_IMAGES, max(MIN_IMAGES, IMAGES_PER_CLASS * classes)), train.subjects)
    features = trainer.over("train", recipe).collect(read, rows)
    views = harmless_views(features, train.labels[rows], train.subjects[rows], classes)
    return views if by_model else views._replace(turns=False)


def _inner_layouts(pretrained: nn.Module | None, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    backbone: Any = getattr(pretrained, "backbone", pretrained)  # That of a deep forest
    has_maps = hasattr(backbone, "forward_intermediates") and isinstance(backbone.feature_info, list)
    depths = usual_depths([level["reduction"] for level in backbone.feature_info]) if has_maps else ()
    if not depths:
        return None
    place(backbone, device).eval()

    def layouts(images: Tensor) -> Tensor:
        maps = backbone.forward_intermediates(images, indices=list(depths), intermediates_only=True)
        return torch.cat([layout(level, min(MOST_GRID, *level.shape[2:])) for level in maps], 1)

    return layouts


def _random_layouts(images: Tensor) -> Tensor:
    """Where 64 random 5×5 filters respond in a small copy of each image. It needs no download, and takes seconds."""
    filters = torch.randn(64, images.shape[1], 5, 5, generator=torch.Generator().manual_seed(0))
    small = F.interpolate(images, 24, mode="bilinear", antialias=True)
    return layout(F.conv2d(small, filters.to(small)).relu(), MOST_GRID)


def describe_views(views: Symmetry) -> str:
    if views.mirror and views.turns:
        return "Mirrors and quarter turns keep an image's class, so training uses both."
    if views.mirror:
        return "Training uses mirrored images, but no turned ones."
    if views.turns:
        return "Training uses quarter turns, but no mirrored images."
    return "Mirrors and turns may change an image's class, so training uses neither."
