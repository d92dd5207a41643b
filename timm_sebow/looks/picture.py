"""A look tree in a few words, and in a picture."""

from collections.abc import Sequence
from itertools import pairwise

from ..core.costs import measure
from ..core.eval_mode import in_eval_mode
from ..runs.reports.overview import Overview, counted, in_words, overview_of
from ..runs.reports.pages import render
from .model import LookTree

_INTRODUCTION = (
    "A look tree is a cascade of pretrained models with early exits. Each model, at one image size, is called a look. "
    "The cheapest sees every image, and the next runs only if that one is unsure."
)


@overview_of.register
def _of_look_tree(tree: LookTree) -> Overview:
    architectures = dict.fromkeys(look.mother.partition(".")[0] for look in tree.looks)
    caption = "This tree has one look, so every image takes the same route."
    if len(tree.looks) > 1:
        caption = f"A look is sure, and answers, if it gives one class more than {100 * tree.threshold:g}%."
    return Overview(
        f"A look tree with {counted(len(tree.looks), 'look', 'looks')}",
        "A look tree of " + " and ".join(f"`{name}`" for name in architectures),
        (lambda _: draw_looks(tree, look_macs(tree))) if tree.num_classes else None,
        introduction=[_INTRODUCTION],
        caption=[caption],
        counts_images=bool(tree.shares) and len(tree.looks) > 1,
        pretrained_mothers=list(dict.fromkeys(look.mother for look in tree.looks if not look.checkpoint)),
    )


def look_macs(tree: LookTree) -> list[int]:
    """What each look adds to the cost of an image."""
    side = max(tree.sizes)
    _, routes = measure(in_eval_mode(tree), (tree.in_chans, side, side))
    return [after - before for before, after in pairwise([0, *(route.macs for route in routes)])]


def draw_looks(tree: LookTree, macs: Sequence[int], looks_taken: int = 0) -> str:
    """The looks from top to bottom, as SVG. With `looks_taken`, the route of an image that got so many is marked."""
    return render("looks/templates/cascade.svg", tree=tree, macs=macs, looks_taken=looks_taken, in_words=in_words)
