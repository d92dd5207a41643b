"""`draw`: the picture of a model."""

from os import PathLike

from torch import nn

from ..core.labels import class_names
from ..errors import InputError
from ..runs.reports.overview import overview_of
from ..runs.saved.loading import as_timm_model


class Picture(str):
    """The text of an SVG file, which a notebook shows as a picture."""

    def _repr_svg_(self) -> str:
        return str(self)


def draw(model: nn.Module | str | PathLike[str]) -> Picture:
    """The picture of a tree, a supernet, a look tree or a deep forest. `str()` of it is the text of an SVG file.

    Args:
        model: A module, a pretrained model's name, a run's folder, a saved model's folder or a Hub id.
    """
    loaded = as_timm_model(model)
    overview = overview_of(loaded)
    if overview.draw is None:
        raise InputError(f"Only trees and forests have a picture, and this is a {type(loaded).__name__}.")
    return Picture(overview.draw(class_names(loaded)))
