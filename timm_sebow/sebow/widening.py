"""A wider copy of a trained tree, so that most of a wide tree's training can be done at a narrow one's cost."""

from collections.abc import Sequence

import timm
import torch

from ..core.labels import stated_names
from ..errors import InputError
from .tree import Tree


@torch.no_grad()
def widen(tree: Tree, width: Sequence[int]) -> Tree:
    """The same function with more filters: the new ones are random, and the old ones do not read them yet."""
    if tree.blueprint.copy:
        raise InputError("--width widens plain learners, and this tree's are copied from its mother.")
    config = tree.pretrained_cfg
    wide = timm.create_model(
        "sebow_tree",
        **tree.model_args() | {"width": list(width)},
        num_classes=tree.num_classes,
        global_pool=tree.global_pool.pool_type,
        pretrained_cfg_overlay={key: config.get(key) for key in ("input_size", "mean", "std")},
    )
    wide.pretrained_cfg["label_names"] = stated_names(tree)
    if any(new < old for new, old in zip(wide.blueprint.width, tree.blueprint.width, strict=True)):
        raise InputError(f"--width can only widen the tree of --init, whose width is {list(tree.blueprint.width)}.")

    old = tree.state_dict()
    new = wide.state_dict()
    for name in old.keys() & new.keys():
        if old[name].ndim > 1:
            # New filters as large as the old ones, or holding their mean norm at one would rescale the old ones.
            new[name] *= old[name].flatten(1).norm(dim=1).mean() / new[name].flatten(1).norm(dim=1).mean()
            new[name][: len(old[name])] = 0
        new[name][tuple(map(slice, old[name].shape))] = old[name]
    images = torch.randn(2, *config["input_size"])
    ours = wide.eval().trace(images)
    theirs = tree.eval().trace(images)
    if not all(torch.allclose(a, b, atol=1e-2, rtol=1e-2) for a, b in zip(ours[:3], theirs[:3], strict=True)):
        raise InputError(f"A tree of {tree.blueprint.mother} cannot be widened, as its layers change with the width.")
    return wide
