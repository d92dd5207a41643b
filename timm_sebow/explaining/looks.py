"""What a look tree did with one image."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models.hierarchy import sure_node
from ..models.looks import redivide
from ..reports.overview import look_names
from .steps import Account, LookStep

HEAT_SIDE = 56


@torch.enable_grad()
def look_account(tree: Any, x: Tensor, names: Sequence[str], output: Tensor, taken: int) -> Account:
    hierarchy, speakers = tree.hierarchy, look_names(tree)
    logits, heat = _logits(tree, x, taken + 1)
    outputs = [logits[0].detach().float().log_softmax(1)]
    for later in logits[1:]:
        outputs.append(redivide(outputs[-1], later.detach(), tree.layout, max(tree.hold, tree.threshold)))
    label = int(output.argmax())
    path = hierarchy.path(label)
    reached = [*(int(sure_node(each, tree.layout, tree.threshold)[0]) for each in outputs[:-1]), label]

    def title(node: int) -> str:
        return hierarchy.title(node, names)

    def mass(look: int, node: int) -> float:
        return float(outputs[look][0, hierarchy.members[node]].exp().sum())

    route, turns = [], {}
    for group, child in pairwise(path):
        if len(siblings := hierarchy.children[group]) == 1:
            continue
        look = next(look for look, node in enumerate(reached) if child in hierarchy.path(node))
        shares = {each: mass(look, each) / max(mass(look, group), 1e-30) for each in siblings}
        choices, members = {title(each): share for each, share in shares.items()}, hierarchy.members[group]
        classes = [names[each] for each in members]
        route.append(LookStep(title(group), None, classes, choices, shares[child], speakers[look], title(child)))
        scores, others = logits[look][0], sorted(set(members) - set(hierarchy.members[child]))
        lead = scores[hierarchy.members[child]].logsumexp(0) - scores[others].logsumexp(0)
        turns[title(group)] = f"{title(child)}, said {speakers[look]}", heat(lead)

    sentences = []
    for look, node in enumerate(reached[:-1]):
        if node not in (hierarchy.root, *reached[:look]):
            sentences.append(f"{title(node)}, said {speakers[look]} ({mass(look, node):.0%}).")
        subject = "It" if node not in (hierarchy.root, *reached[:look]) else speakers[look].capitalize()
        one, other = (names[each] for each in outputs[look][0].topk(2).indices.tolist())
        sentences.append(f"{subject} could not tell {one} from {other}" + ("." if look < taken - 1 else ","))
    answer = f"{names[label]} ({output[label].exp():.0%})"
    overruled = any(node not in path for node in reached)
    verb = "overruled it" if overruled else "decided"
    sentences.append(f"so {speakers[taken]} {verb}: {answer}." if taken else f"{answer}, said {speakers[0]}.")
    if taken < len(speakers) - 1:
        sentences.append("That was sure enough, so no closer look was needed.")
    return Account(" ".join(sentences), route, heat(logits[-1][0, label] - logits[-1][0].mean()), turns)


def _logits(tree: Any, x: Tensor, looks: int) -> tuple[list[Tensor], Callable[[Tensor], Tensor]]:
    """The logits [1, K] of the first solvers, and the function from a score made of them to its heat [H, W]."""
    features, sources = [], []
    for look in range(looks):
        viewer = tree.viewers[tree.viewer_of[look]]
        with torch.no_grad():
            maps = viewer.maps(tree.shown(look, x))
        columns = slice(tree.ends[look], tree.ends[look + 1])
        scaled = (viewer.read([own.requires_grad_().clone() for own in maps]) - tree.centre[columns]) * tree.scale[
            columns
        ]
        # With the lengths held still, as a score that no scaling changes would give every map a sum of zero.
        parts = [part / part.detach().norm().clamp(min=1e-12) for part in scaled.split(viewer.widths, 1)]
        features.append(torch.cat(parts, 1))
        sources += [(own, viewer.mother if place >= len(viewer.depths) else None) for place, own in enumerate(maps)]

    def heat(score: Tensor) -> Tensor:
        """Each place's features times the score's gradient there, summed over the maps that are read."""
        total = torch.zeros(HEAT_SIDE, HEAT_SIDE)
        gradients = torch.autograd.grad(score, [own for own, _ in sources], retain_graph=True, materialize_grads=True)
        for (own, mother), gradient in zip(sources, gradients, strict=True):
            grid = _by_place((own.detach() * gradient)[0].float().cpu(), mother)
            total += F.interpolate((grid * grid.numel())[None, None], total.shape, mode="bilinear")[0, 0]
        return total - total.mean()

    return [tree.solvers[look](torch.cat(features[: look + 1], 1)) for look in range(looks)], heat


def _by_place(values: Tensor, mother: nn.Module | None) -> Tensor:
    """One image's map, summed over its channels [H, W]. It is in this mother's layout, or else [C, H, W]."""
    if values.ndim == 2:  # Any class tokens, and then the patches, row by row.
        side = math.isqrt(len(values) - getattr(mother, "num_prefix_tokens", 0))
        return values.sum(1)[-(side**2) :].view(side, side)
    return values.sum(2 if getattr(mother, "output_fmt", "NCHW") == "NHWC" else 0)
