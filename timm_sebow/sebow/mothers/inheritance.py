"""Start copied learners from their mother's trained weights."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from .channels import Bundle, keep
from .copied import Copy, anatomy, narrower
from .thinning import Kept, thin

# Of a learner's inner channels, the share that only it has. Its siblings have the rest too, which matter most.
UNSHARED = 0.25
# The places of the sample images at which a layer's input is looked at.
PLACES = 8192
RIDGE = 0.01


@torch.no_grad()
def inherit(network: Any, mother: nn.Module, images: Tensor | None = None) -> None:
    """Give each learner of `network` the mother's most important channels.

    With sample images [B, C, H, W], importance counts how much a channel varies on them, and each layer is refitted
    to make up for the channels that it no longer gets.
    """
    shape: Copy = network.blueprint.copy
    rule = narrower(shape.mother, shape.side, shape.cuts)
    rows = {name: sizes[0] for name, sizes in shape.channels if sizes and sizes[0]}
    counts = {bundle: rows[bundle.axes[0].name] for bundle in rule.bundles if bundle.axes[0].name in rows}
    readers = {axis.name.removesuffix(".weight") for bundle in counts for axis in bundle.readers}
    inputs = {} if images is None or not readers else _record_inputs(mother.eval(), readers, images)
    rankings = {bundle: _ranking(bundle, mother, inputs) for bundle in counts}

    def channels_of(sibling: int) -> Kept:
        chosen = {}
        for bundle, count in counts.items():
            # Siblings read the same maps and write maps that mean the same, so only inner channels can differ.
            is_inner = len(rule.sections(bundle)) == 1
            ranking = _deal(rankings[bundle], count // bundle.blocks, sibling if is_inner else 0)
            chosen[bundle] = bundle.first(count, ranking)
        return keep(chosen)

    sections = anatomy(shape.mother, shape.side, network.in_chans, ()).cut(mother, shape.cuts)
    hooks: list[RemovableHandle] = []
    for section, learners in zip(sections, network.learners, strict=True):
        for sibling, learner in enumerate(learners):
            hooks += _copy_weights(section, learner, channels_of(sibling), inputs)
    if hooks:
        # One pass refits the layers in order, so each sees what the refitted ones before it put out.
        training = network.training
        network.eval().forward_features(images)
        network.train(training)
    for hook in hooks:
        hook.remove()


def _copy_weights(
    section: nn.Module, learner: nn.Module, kept: Kept, inputs: Mapping[str, Tensor]
) -> Iterator[RemovableHandle]:
    """Give a learner these channels of the mother's section. Yields a hook to refit each layer that lost inputs."""
    weights = dict(section.named_parameters())
    kept = {name: axes for name, axes in kept.items() if name in weights}
    narrow = copy.deepcopy(section)
    thin(narrow, kept)
    learner.load_state_dict(narrow.state_dict())
    for name, axes in kept.items():
        path = name.removesuffix(".weight")
        if 1 in axes and path in inputs and getattr(learner.get_submodule(path), "groups", 1) == 1:
            rows = weights[name][axes[0]] if 0 in axes else weights[name]
            yield learner.get_submodule(path).register_forward_pre_hook(partial(_refit, rows, axes[1], inputs[path]))


def _deal(order: Tensor, count: int, sibling: int) -> Tensor:
    """The ranking as one sibling sees it: after the common channels, each starts further down the rest."""
    unshared = int(UNSHARED * count)
    common = order[: count - unshared]
    rest = order[count - unshared :]
    return torch.cat([common, rest.roll(-sibling * unshared)])


def _ranking(bundle: Bundle, mother: nn.Module, inputs: Mapping[str, Tensor]) -> Tensor:
    """The places in a block, most important first: by how much of their readers' output the channels account for."""
    score = torch.zeros(bundle.size)
    for name, axis, start, _ in bundle.readers or bundle.axes[:1]:
        weight = mother.get_parameter(name).float()
        energy = weight.transpose(0, axis).flatten(1).square().sum(1)
        seen = inputs.get(name.removesuffix(".weight"))
        if axis and seen is not None:
            energy = energy.repeat(seen.shape[1] // len(energy)) * seen.var(0)
        part = energy[start : start + bundle.size].cpu()
        score += part.repeat(bundle.size // len(part)) / energy.sum().clamp(min=1e-30).cpu()
    return score.view(bundle.blocks, -1).sum(0).argsort(descending=True, stable=True)


def _record_inputs(mother: Any, layers: Iterable[str], images: Tensor) -> dict[str, Tensor]:
    inputs = {}

    def record(name: str, layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        inputs[name] = _samples(layer, given[0])

    hooks = [mother.get_submodule(name).register_forward_pre_hook(partial(record, name)) for name in layers]
    mother.forward_features(images)
    for hook in hooks:
        hook.remove()
    return inputs


def _samples(layer: nn.Module, x: Tensor) -> Tensor:
    """[places, channels], at the same places for any number of channels."""
    x = (x if isinstance(layer, nn.Linear) else x.movedim(1, -1)).flatten(0, -2)
    return x[torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[:PLACES].to(x.device)].float()


def _refit(
    rows: Tensor, columns: Tensor, original: Tensor, layer: nn.Conv2d | nn.Linear, given: tuple[Tensor, ...]
) -> None:
    """Estimate all the mother's input channels from ours by ridge regression, and fold that into the weight.

    The ridge pulls towards each kept channel standing for itself alone, which is the weight with no refitting.
    """
    ours = _samples(layer, given[0]).double()
    gram = ours.T @ ours
    ridge = RIDGE * gram.diagonal().mean() + 1e-12
    alone = F.one_hot(columns, original.shape[1]).to(ours)
    estimate = torch.linalg.solve(
        gram + ridge * torch.eye(len(gram)).to(ours), ours.T @ original.double() + ridge * alone
    )
    layer.weight.copy_(torch.einsum("oi...,ki->ok...", rows.float(), estimate.float()))
