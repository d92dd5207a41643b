"""`explain`: the route that one image took, and why."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data import resolve_input_data_config
from torch import Tensor, nn

from ..data.pictures import preprocessor
from ..errors import InputError
from ..forest import DeepForest
from ..models import Tree
from ..models.labels import class_names
from ..models.network import node_key
from ..topology import Node
from .diagram import draw_tree
from .heat import layer_heat, overlay, sender_heat
from .pages import picture_uri, printable, render
from .traffic import Traffic, node_name

TOP = 5
MOST_CLASSES = 8


@dataclass(frozen=True)
class Step:
    """
    Args:
        traffic, classes: The share of held-out images that pass here, and their usual classes. None if not recorded.
        choices: The sender's probability for each child, and for `"exit"`. Empty where there is no sender.
        probability: That of the choice taken.
    """

    node: str
    traffic: float | None
    classes: list[str] | None
    choices: dict[str, float]
    probability: float

    def passing(self) -> str:
        if self.traffic is None or self.classes is None:
            return ""
        if self.traffic == 1:
            return "all images"
        more = f" and {len(self.classes) - MOST_CLASSES:,} more" * (len(self.classes) > MOST_CLASSES)
        usually = f", usually {', '.join(self.classes[:MOST_CLASSES])}{more}" * bool(self.classes)
        return f"{self.traffic:.0%} of images{usually}"

    def sent(self) -> str:
        ranked = sorted(self.choices.items(), key=lambda choice: -choice[1])
        return ", ".join(f"{target} ({probability:.1%})" for target, probability in ranked)

    def __str__(self) -> str:
        parts = [self.passing(), self.choices and f"sends to {self.sent()}"]
        return f"node {self.node}  {'; '.join(filter(None, parts))}".rstrip()  # type: ignore[arg-type]


@dataclass(frozen=True)
class ForestStep:
    """The way down one tree of a forest: the node's index after each split, and the probability of that turn."""

    tree: int
    nodes: list[int]
    probabilities: list[float]

    def __str__(self) -> str:
        turns = zip(self.nodes, self.probabilities, strict=True)
        return f"tree {self.tree}  " + ", ".join(f"{'right' if node % 2 else 'left'} {p:.0%}" for node, p in turns)


@dataclass(frozen=True, repr=False)
class Explanation:
    """
    Args:
        predictions: The most probable classes under single-path inference, with their probabilities.
        picture: The image as the model saw it.
        heat_maps: For each sender on the route, by node: that picture, bright where it spoke for the choice taken.
    """

    predictions: list[tuple[str, float]]
    route: Sequence[Step | ForestStep]
    picture: Image.Image
    heat_maps: dict[str, Image.Image] = field(default_factory=dict)
    _diagram: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Everything but the pictures, as JSON can hold it."""
        predictions = [{"label": label, "probability": probability} for label, probability in self.predictions]
        label, confidence = self.predictions[0]
        route = [asdict(step) for step in self.route]
        return {"label": label, "confidence": confidence, "predictions": predictions, "route": route}

    def __repr__(self) -> str:
        top, *rest = (f"{label} {probability:.1%}" for label, probability in self.predictions)
        lines = [top + f" (then {', '.join(rest)})" * bool(rest), *(f"  {step}" for step in self.route)]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return render("explanation.html", explanation=self, diagram=self._diagram, uri=picture_uri)


def explain(model: nn.Module, image: str | PathLike[str] | Image.Image | np.ndarray | Tensor) -> Explanation:
    """How a tree or a deep forest classifies one image, along its single path. The model is left as it was.

    Args:
        image: A path, a picture or an array of bytes [H, W, 3], which gets the model's preprocessing, or a tensor
            [C, H, W] that has had it.
    """
    if not isinstance(model, Tree | DeepForest) or not model.num_classes:
        raise InputError(f"Only trees and forests with classes have routes, and this is a {type(model).__name__}.")
    x = _as_input(model, image)
    names, picture = class_names(model), _as_picture(model, x)
    with torch.no_grad(), _single_path(model):
        top = model(x)[0].float().exp().topk(min(TOP, len(names)))
        predictions = [(names[index], p) for index, p in zip(top.indices.tolist(), top.values.tolist(), strict=True)]
        if isinstance(model, Tree):
            return _follow(model, x, names, predictions, picture)
        nodes, probabilities = (part[0].tolist() for part in model.routes(x))
    route = [ForestStep(tree, *turns) for tree, turns in enumerate(zip(nodes, probabilities, strict=True))]
    return Explanation(predictions, route, picture)


def _follow(
    tree: Tree, x: Tensor, names: list[str], predictions: list[tuple[str, float]], picture: Image.Image
) -> Explanation:
    topology = tree.topology
    traffic = Traffic.of(tree)
    route, heat_maps = [], {}
    node: Node = (0, 0)
    while True:
        x = tree.learners[node[0]][node[1]](x)
        targets = [*topology.children(node), *[node] * (node in topology.solvers)]
        choices, taken = {}, 0
        if len(targets) > 1:
            probabilities = tree.choose(topology.nodes.index(node), x)[0].exp()
            taken = int(probabilities.argmax())
            titles = ["exit" if target == node else node_name(target) for target in targets]
            choices = dict(zip(titles, probabilities.tolist(), strict=True))
            if targets[taken] == node and tree.exit_margins():
                solver: Any = tree.solvers[node_key(node)]
                heat = layer_heat(solver.weight, x, int(solver(tree.global_pool(x)).argmax()))
                heat_maps[node_name(node)] = overlay(picture, heat)
            elif node_key(node) in tree.senders:
                heat_maps[node_name(node)] = overlay(picture, sender_heat(tree.senders[node_key(node)], x, taken))
        share = traffic.share(traffic.nodes[node]) if traffic else None
        classes = [names[label] for label, _ in traffic.usual(traffic.nodes[node], node[0])] if traffic else None
        route.append(Step(node_name(node), share, classes, choices, max(choices.values(), default=1.0)))
        if targets[taken] == node:
            return Explanation(predictions, route, picture, heat_maps, draw_tree(topology, traffic, names, node))
        node = targets[taken]


def _as_input(model: nn.Module, image: Any) -> Tensor:
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        image = Image.fromarray(image)
    if isinstance(image, str | PathLike | Image.Image):
        image = preprocessor(model)(image)
    if not isinstance(image, Tensor) or not image.is_floating_point():
        raise InputError("The image must be a path, a PIL picture, a uint8 array, or a preprocessed float tensor.")
    x = image[None] if image.ndim == 3 else image
    channels = resolve_input_data_config(model)["input_size"][0]
    if x.ndim != 4 or x.shape[:2] != (1, channels):
        raise InputError(f"explain takes one image [{channels}, H, W], not a tensor of shape {list(image.shape)}.")
    return x.to(next(model.parameters()))


def _as_picture(model: nn.Module, x: Tensor) -> Image.Image:
    config = resolve_input_data_config(model)
    mean, std = (torch.tensor(config[key]).view(-1, 1, 1) for key in ("mean", "std"))
    pixels = (x[0].detach().float().cpu() * std + mean)[:3].clamp(0, 1).mul(255).round().byte()
    return Image.fromarray((pixels if len(pixels) == 3 else pixels[:1].expand(3, -1, -1)).permute(1, 2, 0).numpy())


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
