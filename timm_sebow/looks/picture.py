"""A look tree in a few words, and in a picture."""

from functools import partial

from ..runs.reports.diagram import draw_classes
from ..runs.reports.overview import Overview, counted, overview_of
from .model import LookTree

_LOOKS = (
    "A look tree shows an image to a cheap model first, and to a stronger one only if that is unsure. The picture "
    "shows the top of its tree of classes."
)


@overview_of.register
def _of_look_tree(tree: LookTree) -> Overview:
    architectures = dict.fromkeys(look.mother.partition(".")[0] for look in tree.looks)
    return Overview(
        f"A look tree with {counted(len(tree.looks), 'look', 'looks')}",
        "A look tree of " + " and ".join(f"`{name}`" for name in architectures),
        partial(draw_classes, tree.hierarchy),
        introduction=[_LOOKS],
        pretrained_mothers=list(dict.fromkeys(look.mother for look in tree.looks if not look.checkpoint)),
    )


def look_names(tree: LookTree) -> list[str]:
    """What an explanation calls each look."""
    count = len(tree.looks)
    usual = {1: ["the only look"], 2: ["the quick look", "the closer look"]}
    usual[3] = [*usual[2], "the closest look"]
    return usual.get(count) or [f"look {number}" for number in range(1, count + 1)]
