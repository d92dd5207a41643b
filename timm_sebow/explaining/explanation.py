"""`explain`: a model's answer for one image, and why."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..config.base import Probability, conform
from ..data.photo_index import Similar, similar_photos
from ..data.pictures import Preprocessing, data_config
from ..errors import InputError
from ..forest import DeepForest
from ..hub.loading import NOT_FINITE, as_model, run_folder_of, set_threshold
from ..models import LookTree, Tree
from ..models.hierarchy import SURE, Hierarchy, sure_node
from ..models.labels import class_names
from ..models.solver import KEEP_KNOWN
from ..progress import printable
from ..reports.pages import picture_uri, render
from .heat import overlay
from .looks import look_account
from .steps import Account, ForestStep, Step
from .trees import forest_account, tree_account

TOP = 5


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why a model gave its answer. It prints as text, and draws itself in a notebook.

    Args:
        predictions: The most probable classes under single-path inference, with their probabilities.
        route: A step for each node, or for each turn in a look tree's classes.
        picture: The image as the model saw it.
        heat_maps: For each real turn, by its node: that picture, bright where it spoke for the choice taken.
        story: The answer and its reasons, in plain words.
        heat: How much each place of the picture spoke for the answer, as a small array. None for a forest.
        heat_map: The same as a picture.
        group, unknown: As in a prediction.
        disagrees: Whether images of the answer's class usually take another route.
        similar: The nearest training images, each with its `file`, `label` and `picture`, if they are at hand.
    """

    predictions: list[tuple[str, float]]
    route: Sequence[Step | ForestStep]
    picture: Image.Image
    heat_maps: dict[str, Image.Image] = field(default_factory=dict)
    story: str = ""
    heat: np.ndarray | None = None
    heat_map: Image.Image | None = None
    group: list[str] = field(default_factory=list)
    unknown: bool | None = None
    disagrees: bool = False
    similar: list[Similar] = field(default_factory=list)
    _captions: dict[str, str] = field(default_factory=dict)
    _diagram: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Everything but the pictures, as JSON can hold it."""
        predictions = [{"label": label, "probability": probability} for label, probability in self.predictions]
        label, confidence = self.predictions[0]
        told = {name: getattr(self, name) for name in ("story", "group", "unknown", "disagrees")}
        told |= {"similar": [{"file": each.file, "label": each.label} for each in self.similar]}
        route = [asdict(step) for step in self.route]
        return {"label": label, "confidence": confidence, "predictions": predictions, "route": route} | told

    def lines(self) -> list[str]:
        """The route, with each run of nodes that leaves no choice on one line."""
        lines, run = [], []
        for step in self.route:
            run.append(getattr(step, "node", ""))
            if isinstance(step, ForestStep) or step.choices or step is self.route[-1]:
                lines.append(str(replace(step, node=" > ".join(run)) if isinstance(step, Step) else step))
                run = []
        return lines

    def __repr__(self) -> str:
        top, *rest = (f"{label} {probability:.1%}" for label, probability in self.predictions)
        lines = [top + f" (then {', '.join(rest)})" * bool(rest), self.story, *(f"  {line}" for line in self.lines())]
        lines += [f"Like the training image {each.file} ({each.label})." for each in self.similar[:1]]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return render(
            "explanation.html", explanation=self, captions=self._captions, diagram=self._diagram, uri=picture_uri
        )


@torch.inference_mode(False)
def explain(
    model: nn.Module | str | PathLike[str],
    image: str | PathLike[str] | Image.Image | np.ndarray | Tensor,
    *,
    threshold: float | None = None,
    keep_known: float = KEEP_KNOWN,
) -> Explanation:
    """How a tree or a deep forest classifies one image, along its single path. The model is left as it was.

    Args:
        image: A path, a picture or an array of bytes [H, W, 3], which gets the model's preprocessing, or a tensor
            [C, H, W] that has had it.
        threshold, keep_known: As for `predict`.
    """
    tree: Any = as_model(model, copy=threshold is not None)
    tree = getattr(tree, "folded", tree)
    if not isinstance(tree, Tree | LookTree | DeepForest) or not tree.num_classes:
        raise InputError(f"Only trees and forests with classes have routes, and this is a {type(tree).__name__}.")
    set_threshold(tree, threshold)
    config, names = data_config(tree), class_names(tree)
    x = _as_input(tree, config, image)
    with torch.no_grad(), _single_path(tree):
        output, account, unknown = _account(tree, x, names, conform("keep_known", keep_known, Probability))
        folder = None if isinstance(tree, DeepForest) else run_folder_of(tree)
        similar = similar_photos(folder, _features(tree, x), names, config["pixel_range"]) if folder else []

    own = getattr(tree, "hierarchy", None)
    hierarchy, top, picture = (
        own or Hierarchy.flat(len(names)),
        output[0].exp().topk(min(TOP, len(names))),
        _as_picture(config, x),
    )
    node, story = int(sure_node(output, hierarchy.layout, SURE)[0]), account.story
    if own and node >= len(names):
        story += (
            " It is not sure of any group."
            if node == own.root
            else f" It is sure only of this much: {own.title(node, names)}."
        )
    if unknown is not None and unknown.item():
        story += " But the image is unlike those that it was trained on, so it may be none of these classes."
    return Explanation(
        [(names[index], p) for index, p in zip(top.indices.tolist(), top.values.tolist(), strict=True)],
        account.route,
        picture,
        {node: overlay(picture, heat) for node, (_, heat) in account.turns.items()},
        story,
        None if account.heat is None else account.heat.numpy(),
        None if account.heat is None else overlay(picture, account.heat),
        [names[label] for label in hierarchy.members[node]],
        None if unknown is None else bool(unknown),
        account.disagrees,
        similar,
        {node: caption for node, (caption, _) in account.turns.items()},
        account.diagram,
    )


def _account(tree: Any, x: Tensor, names: list[str], keep_known: float) -> tuple[Tensor, Account, Tensor | None]:
    output, taken, unknown = (tree(x), None, None) if isinstance(tree, DeepForest) else tree.answer(x, keep_known)
    if (output := output.float()).isnan().any():
        raise InputError(NOT_FINITE)
    if taken is None:
        return output, forest_account(tree, x, names, output[0]), None
    tell = look_account if isinstance(tree, LookTree) else tree_account
    return output, tell(tree, x, names, output[0], int(taken)), unknown


def _features(tree: Any, x: Tensor) -> Tensor:
    """All that the solvers read of one image."""
    return tree.forward_features(x).flatten() if isinstance(tree, LookTree) else torch.cat(tree.trace(x).pooled, 1)[0]


def _as_input(model: nn.Module, config: dict[str, Any], image: Any) -> Tensor:
    given, channels = Preprocessing(config)(image), config["input_size"][0]
    x = given[None] if given.ndim == 3 else given
    if x.ndim != 4 or x.shape[:2] != (1, channels):
        raise InputError(f"explain takes one image [{channels}, H, W], not a tensor of shape {list(given.shape)}.")
    return x.detach().to(next(model.parameters())).clone()


def _as_picture(config: dict[str, Any], x: Tensor) -> Image.Image:
    mean, std = (torch.tensor(config[key]).view(-1, 1, 1) for key in ("mean", "std"))
    pixels = (x[0].float().cpu() * std + mean).clamp(0, 1).mul(255).round().byte()
    return Image.fromarray(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy())


@contextmanager
def _single_path(model: Any) -> Iterator[None]:
    inference, modes = model.inference, [(module, module.training) for module in model.modules()]
    hedging = [model.second_branch] if getattr(model, "second_branch", 0.5) < 0.5 else []
    model.eval().set_inference("single_path")
    try:
        yield
    finally:
        model.set_inference(inference, *hedging)
        for module, training in modes:
            module.training = training
