"""What a look tree did with one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from ..core.hierarchy import Hierarchy, sure_node
from ..serving.story import Account, Step, account_of
from .cascade import outputs_by_look
from .model import LookTree
from .novelty import WarySolver
from .picture import look_names
from .places import Sight


@dataclass(frozen=True)
class LookStep(Step):
    """A turn in the class tree: `node` is the group, `classes` its members, and `look` the one that decided."""

    look: str
    taken: str

    def __str__(self) -> str:
        return f"{self.look}: {self.taken} ({self.probability:.1%})"


@dataclass(frozen=True)
class _Descent:
    """One image's way down the class tree.

    Args:
        names, speakers: What the classes and the looks are called.
        outputs: The log-probabilities [1, K] after each look that it got.
        reached: For each of those looks, the node that it was sure of. The last is the answer.
        unfamiliar: For each of them, whether it passed the image on as unlike those that it learned from.
    """

    hierarchy: Hierarchy
    names: Sequence[str]
    speakers: Sequence[str]
    outputs: Sequence[Tensor]
    reached: Sequence[int]
    unfamiliar: Sequence[bool]

    def title(self, node: int) -> str:
        return self.hierarchy.title(node, self.names)

    def probability(self, look: int, node: int) -> float:
        return float(self.outputs[look][0, self.hierarchy.members[node]].exp().sum())

    def deciding_look(self, node: int) -> int:
        """The first that got to this node, or below it."""
        return next(look for look, reached in enumerate(self.reached) if node in self.hierarchy.path(reached))

    def step(self, group: int, child: int) -> LookStep:
        look = self.deciding_look(child)
        whole = max(self.probability(look, group), 1e-30)
        shares = {sibling: self.probability(look, sibling) / whole for sibling in self.hierarchy.children[group]}
        return LookStep(
            node=self.title(group),
            traffic=None,
            classes=[self.names[label] for label in self.hierarchy.members[group]],
            choices={self.title(sibling): share for sibling, share in shares.items()},
            probability=shares[child],
            look=self.speakers[look],
            taken=self.title(child),
        )

    def story(self, answer: str) -> str:
        *passed, label = self.reached
        last = len(passed)
        sentences = []
        for look, node in enumerate(passed):
            speaker = self.speakers[look]
            subject = speaker.capitalize()
            if node not in (self.hierarchy.root, *passed[:look]):
                sentences.append(f"{self.title(node)}, said {speaker} ({self.probability(look, node):.0%}).")
                subject = "It"
            first, second = self.outputs[look][0].topk(2).indices.tolist()
            ending = "." if look < last - 1 else ","
            doubt = f"could not tell {self.names[first]} from {self.names[second]}"
            sentences.append(f"{subject} {'had seen nothing like it' if self.unfamiliar[look] else doubt}{ending}")
        if passed:
            overruled = any(node not in self.hierarchy.path(label) for node in passed)
            sentences.append(f"so {self.speakers[last]} {'overruled it' if overruled else 'decided'}: {answer}.")
        else:
            sentences.append(f"{answer}, said {self.speakers[0]}.")
        if last < len(self.speakers) - 1:
            sentences.append("That was sure enough, so no closer look was needed.")
        return " ".join(sentences)


@account_of.register
@torch.enable_grad()
def look_account(tree: LookTree, x: Tensor, names: Sequence[str], output: Tensor, taken: Tensor) -> Account:
    hierarchy = tree.hierarchy
    label = int(output.argmax())
    inputs, heat = _solver_inputs(tree, x, int(taken) + 1)
    solving = list(zip(tree.solvers, inputs, strict=False))
    logits = [solver(features) for solver, features in solving]
    unfamiliar = [isinstance(solver, WarySolver) and not solver.is_familiar(features) for solver, features in solving]
    outputs = outputs_by_look([own.detach() for own in logits], tree.layout, tree.threshold, tree.hold)
    sure_nodes = [int(sure_node(earlier, tree.layout, tree.threshold)[0]) for earlier in outputs[:-1]]
    descent = _Descent(hierarchy, names, look_names(tree), outputs, [*sure_nodes, label], unfamiliar)

    route = []
    turns = {}
    for group, child in pairwise(hierarchy.path(label)):
        if len(hierarchy.children[group]) == 1:
            continue
        step = descent.step(group, child)
        route.append(step)
        scores = logits[descent.deciding_look(child)][0]
        others = sorted(set(hierarchy.members[group]) - set(hierarchy.members[child]))
        lead = scores[hierarchy.members[child]].logsumexp(0) - scores[others].logsumexp(0)
        turns[step.node] = f"{step.taken}, said {step.look}", heat(lead)

    story = descent.story(f"{names[label]} ({output[label].exp():.0%})")
    return Account(story, route, heat(logits[-1][0, label] - logits[-1][0].mean()), turns)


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
