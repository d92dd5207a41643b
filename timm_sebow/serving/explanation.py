"""`explain`: a model's answer for one image, and why."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..core.eval_mode import in_eval_mode
from ..core.hierarchy import SURE, Hierarchy, sure_node
from ..core.labels import class_names
from ..core.routed import with_routes
from ..core.solver import KEEP_KNOWN
from ..core.targets import targets_of, without_bias
from ..data.pictures import ImageInput, Preprocessing, data_config
from ..errors import InputError
from ..input_config import InputConfig
from ..progress import printable, show_probability
from ..runs.photo_index import Similar, similar_photos
from ..runs.reports.pages import picture_uri, render
from ..runs.saved.loading import NOT_FINITE, as_model, run_folder_of, undeployed
from .classifier import set_threshold
from .heat import overlay
from .settings import DialConfig
from .story import TOP, Account, account_of

# A group without a name is called by up to this many of its classes.
MOST_NAMED = 6


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why a model gave its answer. It prints as text, and draws itself in a notebook.

    Args:
        label, confidence: The answer, and its probability. Only a recall target gives another than the most probable.
        predictions: The most probable classes under single-path inference, with their probabilities.
        route: A step for each node or look that ran, or for each tree of a forest.
        picture: The image as the model saw it.
        heat_maps: For each node that made a choice on the way: that picture, bright where it spoke for the choice.
        story: The answer and its reasons, in plain words.
        heat: How much each place of the picture spoke for the answer, as a small array. None for a forest.
        heat_map: The same as a picture.
        group, unknown: As in a prediction.
        groups: The answer's named groups of classes, and `group` if that is several classes, with their probabilities.
        disagrees: Whether images of the answer's class usually take another route.
        similar: The nearest training images, each with its `file`, `label` and `picture`, if they are at hand.
    """

    label: str
    confidence: float
    predictions: list[tuple[str, float]]
    route: Sequence[Any]
    picture: Image.Image
    heat_maps: dict[str, Image.Image] = field(default_factory=dict)
    story: str = ""
    heat: np.ndarray | None = None
    heat_map: Image.Image | None = None
    group: list[str] = field(default_factory=list)
    unknown: bool | None = None
    disagrees: bool = False
    similar: list[Similar] = field(default_factory=list)
    groups: list[tuple[str, float]] = field(default_factory=list)
    _account: Account = field(default=Account(""), compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the pictures, as JSON can hold it."""
        return {
            "label": self.label,
            "confidence": self.confidence,
            "predictions": [{"label": name, "probability": probability} for name, probability in self.predictions],
            "route": [asdict(step) for step in self.route],
            "story": self.story,
            "group": self.group,
            "groups": [{"name": title, "probability": probability} for title, probability in self.groups],
            "unknown": self.unknown,
            "disagrees": self.disagrees,
            "similar": [{"file": photo.file, "label": photo.label} for photo in self.similar],
        }

    def __repr__(self) -> str:
        headline = f"{self.label} {show_probability(self.confidence)}"
        others = [pair for pair in self.predictions if pair != (self.label, self.confidence)]
        if others:
            ranking = ", ".join(f"{label} {show_probability(probability)}" for label, probability in others)
            headline += f" ({'then' if others[0][1] <= self.confidence else 'by the recall target, against'} {ranking})"
        lines = [headline, self.story, *(f"  {line}" for line in self._account.lines)]
        if self.groups:
            sums = "; ".join(f"{title} {show_probability(probability)}" for title, probability in self.groups)
            lines.append(f"Added up by group of classes: {sums}.")
        if self.similar:
            lines.append(f"The most similar training image is {self.similar[0].file} ({self.similar[0].label}).")
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return render("explanation.html", explanation=self, account=self._account, uri=picture_uri)


@torch.inference_mode(False)
def explain(
    model: nn.Module | str | PathLike[str],
    image: ImageInput,
    *,
    threshold: float | None = None,
    keep_known: float = KEEP_KNOWN,
) -> Explanation:
    """How a tree or a deep forest classifies one image, along its single path. The model is left as it was.

    Args:
        model: A module, a pretrained model's name, a run's folder, a saved model's folder or a Hub id.
        image: One image, of any kind that `predict` takes.
        threshold: A look tree's dial, from 0 to 1: lower is cheaper. Default: as it was saved.
        keep_known: The share of images like the training ones that is not called unknown.
    """
    keep_known = DialConfig(model, threshold=threshold, keep_known=keep_known).keep_known
    tree = in_eval_mode(with_routes(undeployed(as_model(model))))
    tree.set_inference("single_path")
    set_threshold(tree, threshold)
    config = data_config(tree)
    names = class_names(tree)
    x = _as_input(tree, config, image)
    with torch.no_grad():
        answer = tree.answer(x, keep_known)
        if answer.output.isnan().any():
            raise InputError(NOT_FINITE)
        output = answer.output.float()
        account = account_of(tree, x, names, output[0], answer.taken[0])
        folder = run_folder_of(tree)
        similar = similar_photos(folder, tree.embed(x)[0], names, config["pixel_range"]) if folder else []
    unknown = None if answer.unknown is None else bool(answer.unknown)

    label = int(output.argmax())
    output = without_bias(output, targets_of(tree))
    story = account.story
    if output.argmax() != label:
        other = names[int(output.argmax())]
        story += f" The most probable class is {other}, but the recall target makes the label {names[label]}."
    if unknown:
        story += " But the image is unlike those that the model was trained on, so it may be none of these classes."
    hierarchy = tree.hierarchy or Hierarchy.flat(len(names))
    node = int(sure_node(output, hierarchy.layout, SURE)[0])

    probabilities = output[0].exp()
    likeliest = probabilities.topk(min(TOP, len(names))).indices.tolist()
    picture = _as_picture(config, x)
    return Explanation(
        label=names[label],
        confidence=float(probabilities[label]),
        predictions=[(names[choice], float(probabilities[choice])) for choice in likeliest],
        route=account.route,
        picture=picture,
        heat_maps={chooser: overlay(picture, turn.heat) for chooser, turn in account.turns.items()},
        story=story,
        heat=None if account.heat is None else account.heat.numpy(),
        heat_map=None if account.heat is None else overlay(picture, account.heat),
        group=[names[member] for member in hierarchy.members[node]],
        unknown=unknown,
        disagrees=account.disagrees,
        similar=similar,
        groups=_groups(hierarchy, node, output[0], names),
        _account=account,
    )


def _groups(hierarchy: Hierarchy, sure: int, output: Tensor, names: Sequence[str]) -> list[tuple[str, float]]:
    """Of the groups that hold the best class, those that have a name and the one that is `sure`, the largest first."""
    groups = hierarchy.path(int(output.argmax()))[1:-1]
    return [
        (hierarchy.title(group, names, MOST_NAMED), float(output[hierarchy.members[group]].exp().sum()))
        for group in groups
        if group == sure or hierarchy.names[group - hierarchy.classes]
    ]


def _as_input(model: nn.Module, config: InputConfig, image: ImageInput) -> Tensor:
    given = Preprocessing(config)(image)
    channels = config["input_size"][0]
    x = given[None] if given.ndim == 3 else given
    if x.ndim != 4 or x.shape[:2] != (1, channels):
        raise InputError(f"explain takes one image [{channels}, H, W], not a tensor of shape {list(given.shape)}.")
    return x.detach().to(next(model.parameters())).clone()


def _as_picture(config: InputConfig, x: Tensor) -> Image.Image:
    mean, std = (torch.tensor(config[key]).view(-1, 1, 1) for key in ("mean", "std"))
    pixels = (x[0].float().cpu() * std + mean).clamp(0, 1).mul(255).round().byte()
    return Image.fromarray(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy())
