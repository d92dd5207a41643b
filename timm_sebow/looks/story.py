"""What a look tree did with one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..core.hierarchy import sure_node
from ..runs.reports.overview import in_words
from ..serving.story import TOP, Account, Turn, account_of
from .cascade import outputs_by_look
from .model import LookTree
from .novelty import WarySolver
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
        taken, probability: The first of those.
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

    def __str__(self) -> str:
        share = "" if self.traffic is None else f", answers {self.traffic:.0%} of images"
        outcome = f"{self.went_on}, so the image went on" if self.went_on else f"{self.taken} ({self.probability:.1%})"
        return f"{self.node} ({in_words(self.macs)} MACs{share}): {outcome}"


@account_of.register
@torch.enable_grad()
def look_account(tree: LookTree, x: Tensor, names: Sequence[str], output: Tensor, taken: Tensor) -> Account:
    last = int(taken)
    inputs, heat_of = _solver_inputs(tree, x, last + 1)
    logits = [solver(features) for solver, features in zip(tree.solvers, inputs, strict=False)]
    outputs = outputs_by_look([scores.detach() for scores in logits], tree.layout, tree.threshold, tree.hold)
    outputs[last] = output[None]
    macs = look_macs(tree)

    route = []
    heats = []
    group = tree.hierarchy.root
    for look in range(last + 1):
        probabilities, labels = outputs[look][0].exp().topk(min(TOP, len(names)))
        step = LookStep(
            node=str(tree.looks[look]),
            look=f"the {_ORDINALS[look] if len(tree.looks) > 1 else 'only'} look",
            macs=macs[look],
            traffic=tree.shares[look] if tree.shares else None,
            classes=[names[label] for label in tree.hierarchy.members[group]],
            choices=dict(zip((names[label] for label in labels), probabilities.tolist(), strict=True)),
            taken=names[labels[0]],
            probability=float(probabilities[0]),
            went_on=_why_it_went_on(tree, look, inputs[look]) if look < last else None,
        )
        route.append(step)
        heats.append(heat_of(logits[look][0, labels[0]] - logits[look][0].mean()))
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
    return "unfamiliar" if isinstance(solver, WarySolver) and not solver.is_familiar(features) else "unsure"


def _story(tree: LookTree, route: Sequence[LookStep]) -> str:
    threshold = f"the threshold of {100 * tree.threshold:g}%"
    sentences = []
    for step in route:
        look = step.look.capitalize()
        guess = f"{step.taken} ({step.probability:.1%})"
        if len(step.classes) < tree.num_classes:
            sentences.append(f"By then all but {len(step.classes):,} classes were ruled out.")
        if step.went_on == "unfamiliar":
            sentences.append(f"{look} had learned from no image like this one, so the image went on.")
        elif step.went_on == "unsure":
            sentences.append(f"{look} guessed {guess}. That is not over {threshold}, so the image went on.")
        else:
            sentences.append(f"{look} answered {guess}.")
    if len(route) < len(tree.looks):
        sentences.append(f"That is over {threshold}, so no further look ran.")
    return " ".join(sentences)


def _solver_inputs(tree: LookTree, x: Tensor, looks: int) -> tuple[list[Tensor], Callable[[Tensor], Tensor]]:
    """The inputs [1, C] of the first solvers, and the function from a score made of those to its heat [H, W]."""
    features = []
    sights = []
    for look in range(looks):
        viewer = tree.viewers[tree.viewer_of[look]]
        columns = slice(tree.ends[look], tree.ends[look + 1])
        sight = Sight.of(viewer, tree.shown(look, x), tree.centre[columns])
        scaled = (sight.view - sight.centre) * tree.scale[columns]
        # With the lengths held still, as a score that no scaling changes would give every map a sum of zero.
        parts = [part / part.detach().norm().clamp(min=1e-12) for part in scaled.split(viewer.widths, 1)]
        if viewer.classifies:
            parts[-1] = scaled[:, -viewer.widths[-1] :]
        features.append(torch.cat(parts, 1))
        sights.append(sight)

    def heat(score: Tensor) -> Tensor:
        total = torch.stack([sight.heat(score) for sight in sights]).sum(0)
        return total - total.mean()

    inputs = [torch.cat(features[: look + 1], 1)[:, tree.starts[look] :] for look in range(looks)]
    return inputs, heat
