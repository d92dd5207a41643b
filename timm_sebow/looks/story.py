"""What a look tree did with one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..core.hierarchy import sure_node
from ..core.targets import targets_of, without_bias
from ..progress import show_probability
from ..runs.reports.overview import in_words
from ..serving.story import TOP, Account, Turn, account_of
from .cascade import outputs_by_look
from .model import LookTree
from .novelty import OutOfDistributionSolver
from .picture import draw_looks, look_macs
from .places import Sight

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
Reason = Literal["unsure", "unfamiliar"]


@dataclass(frozen=True)
class LookStep:
    """One look that ran.

    Args:
        node, look: Its `name@size`, and what the story calls it.
        macs: What it cost.
        traffic: The share of held-out images that it answers, if that is known.
        classes: Those among which it chose. They are fewer than all if the look before was all but certain of a group.
        choices: The most probable classes after this look.
        taken, probability: The look's answer. Only a recall target makes it another than the first of those.
        went_on: Why the image went on to the next look, or None if it was answered here.
    """

    node: str
    look: str
    macs: int
    traffic: float | None
    classes: list[str]
    choices: dict[str, float]
    taken: str
    probability: float
    went_on: Reason | None

    def answer(self) -> str:
        return f"{self.taken} ({show_probability(self.probability)})"

    def __str__(self) -> str:
        share = "" if self.traffic is None else f", answers {self.traffic:.0%} of images"
        outcome = f"{self.went_on}, so the image went on" if self.went_on else self.answer()
        return f"{self.node} ({in_words(self.macs)} MACs{share}): {outcome}"


@account_of.register
@torch.enable_grad()
def look_account(tree: LookTree, x: Tensor, names: Sequence[str], output: Tensor, taken: Tensor) -> Account:
    last = int(taken)
    inputs, heat_of = _solver_inputs(tree, x, last + 1)
    logits = [solver(features).detach() for solver, features in zip(tree.solvers, inputs, strict=False)]
    outputs = outputs_by_look(logits, tree.layout, tree.threshold, tree.hold)
    outputs[last] = output[None]
    macs = look_macs(tree)

    route = []
    heats = []
    group = tree.hierarchy.root
    for look in range(last + 1):
        label = int(outputs[look].argmax())
        probabilities = without_bias(outputs[look], targets_of(tree))[0].exp()
        likeliest = probabilities.topk(min(TOP, len(names))).indices.tolist()
        step = LookStep(
            node=str(tree.looks[look]),
            look=f"the {_ORDINALS[look] if len(tree.looks) > 1 else 'only'} look",
            macs=macs[look],
            traffic=tree.shares[look] if tree.shares else None,
            classes=[names[member] for member in tree.hierarchy.members[group]],
            choices={names[choice]: float(probabilities[choice]) for choice in likeliest},
            taken=names[label],
            probability=float(probabilities[label]),
            went_on=_why_it_went_on(tree, look, inputs[look]) if look < last else None,
        )
        route.append(step)
        scores = tree.solvers[look].raw_logits(inputs[look])[0]  # Their limits would flatten the heat of a sure image.
        heats.append(heat_of(scores[label] - scores.mean()))
        group = int(sure_node(outputs[look], tree.layout, max(tree.hold, tree.threshold))[0])

    return Account(
        story=_story(tree, route),
        route=route,
        lines=list(map(str, route)),
        heat=heats[last],
        turns={
            step.node: Turn(f"{step.taken}, the guess of {step.look}", heat)
            for step, heat in zip(route[:last], heats, strict=False)
        },
        diagram=draw_looks(tree, macs, len(route)),
    )


def _why_it_went_on(tree: LookTree, look: int, features: Tensor) -> Reason:
    solver = tree.solvers[look]
    return (
        "unfamiliar" if isinstance(solver, OutOfDistributionSolver) and not solver.is_familiar(features) else "unsure"
    )


def _story(tree: LookTree, route: Sequence[LookStep]) -> str:
    threshold = f"the threshold of {100 * tree.threshold:g}%"
    if targets_of(tree):
        threshold += " once the recall target's bias is added"
    sentences = []
    for step in route:
        look = step.look.capitalize()
        if len(step.classes) < tree.num_classes:
            sentences.append(f"That look had narrowed the choice to {len(step.classes):,} classes.")
        if step.went_on == "unfamiliar":
            sentences.append(f"{look} had learned from no image like this one, so the image went on.")
        elif step.went_on == "unsure":
            sentences.append(f"{look} guessed {step.answer()}. That is not over {threshold}, so the image went on.")
        else:
            sentences.append(f"{look} answered {step.answer()}.")
    if len(route) < len(tree.looks):
        sentences.append(f"That is over {threshold}, so no further look ran.")
    return " ".join(sentences)


def _solver_inputs(tree: LookTree, x: Tensor, looks: int) -> tuple[list[Tensor], Callable[[Tensor], Tensor]]:
    """The inputs [1, C] of the first solvers, and the function from a score made of those to its heat [H, W]."""
    features = []
    sights = []
    for look in range(looks):
        backbone = tree.viewers[tree.backbone_of[look]]
        columns = slice(tree.ends[look], tree.ends[look + 1])
        sight = Sight.of(backbone, tree.shown(look, x), tree.centre[columns])
        scaled = (sight.view - sight.centre) * tree.scale[columns]
        # With the lengths held still, as a score that no scaling changes would give every map a sum of zero.
        parts = [part / part.detach().norm().clamp(min=1e-12) for part in scaled.split(backbone.widths, 1)]
        if backbone.classifies:
            parts[-1] = scaled[:, -backbone.widths[-1] :]
        features.append(torch.cat(parts, 1))
        sights.append(sight)

    def heat(score: Tensor) -> Tensor:
        total = torch.stack([sight.heat(score) for sight in sights]).sum(0)
        return total - total.mean()

    inputs = [torch.cat(features[: look + 1], 1)[:, tree.starts[look] :] for look in range(looks)]
    return inputs, heat
