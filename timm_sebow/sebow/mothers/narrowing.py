"""How many channels each layer of a narrowed mother keeps."""

import copy
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from ...core.cutting import BATCH
from .channels import Bundle, find_bundles, keep
from .thinning import Kept, thin

# The channels between sections shrink as this power of the share that the inner ones keep.
BOUNDARY_POWER = 0.5
_STEPS = 100


class Narrower:
    """Counts a mother's MACs at any widths, and finds the widths at which it still runs.

    Args:
        meta_model: The mother, on the meta device.
        sections: Its sections, sharing its layers.
    """

    def __init__(self, meta_model: Any, sections: Sequence[nn.Module], input_size: Sequence[int]) -> None:
        self.meta_model = meta_model
        self.image = torch.zeros(BATCH, *input_size, device="meta")
        names = {id(parameter): name for name, parameter in meta_model.named_parameters()}
        self.section_of = {
            names[id(parameter)]: index for index, section in enumerate(sections) for parameter in section.parameters()
        }
        self.last = len(sections) - 1
        self.uses: dict[str, int] = defaultdict(int)  # For each weight, the places of one image where it is applied.

        def count(layer: _ConvNd | nn.Linear, _: object, output: Tensor) -> None:
            self.uses[names[id(layer.weight)]] += output.numel() // BATCH // len(layer.weight)

        layers = (layer for layer in meta_model.modules() if isinstance(layer, _ConvNd | nn.Linear))
        hooks = [layer.register_forward_hook(count) for layer in layers]
        self.full_shape = self._output_shape(meta_model)
        for hook in hooks:
            hook.remove()
        try:
            found = find_bundles(meta_model, input_size)
        except Exception:  # torch-pruning has no error of its own for a graph that it cannot follow.
            found = []
        self.bundles = [bundle for bundle in found if bundle.axes[0].name in self.section_of]

    def sections(self, bundle: Bundle) -> set[int]:
        """Those that make or read it. The solvers count as one more."""
        touched = {self.section_of.get(axis.name, self.last + 1) for axis in bundle.axes}
        return touched | {self.last + 1} if bundle.is_output else touched

    def by_section(self, shares: Sequence[float]) -> Kept:
        """Each section keeps its share of its channels."""
        counts = {bundle: bundle.count(shares[min(self.sections(bundle))]) for bundle in self.bundles}
        return _kept({bundle: counts[bundle] for bundle in self._narrowable(self.bundles, counts.__getitem__)})

    def by_work(self, share: float, scales: Sequence[float]) -> Kept:
        """The widest layers that need at most this share of its layers' MACs, or else a quarter of the channels.

        `scales` narrows each section further, against the others.
        """

        def count(bundle: Bundle, step: int) -> int:
            sections = self.sections(bundle)
            return bundle.count(scales[min(sections)] * (step / _STEPS) ** (BOUNDARY_POWER if len(sections) > 1 else 1))

        def kept(step: int) -> Kept:
            return _kept({bundle: count(bundle, step) for bundle in bundles})

        bundles = self._narrowable(self.bundles, lambda bundle: bundle.count(0.6))
        steps = range(_STEPS // 4, _STEPS + 1)
        fitting = bisect_right(steps, share * self.macs({}), key=lambda step: self.macs(kept(step)))
        step = steps[max(0, fitting - 1)]
        bundles = self._narrowable(bundles, lambda bundle: count(bundle, step))
        return kept(step)

    def macs(self, kept: Kept, section: int | None = None) -> int:
        total = 0
        for name, uses in self.uses.items():
            if section not in (None, self.section_of.get(name)):
                continue
            axes = kept.get(name, {})
            shape = self.meta_model.get_parameter(name).shape
            total += uses * math.prod(len(axes[axis]) if axis in axes else size for axis, size in enumerate(shape))
        return total

    def _narrowable(self, bundles: Sequence[Bundle], count: Callable[[Bundle], int]) -> list[Bundle]:
        """Those with which the mother still runs at these counts, by bisection. Like blocks are tried together."""

        def add(accepted: list[Bundle], kinds: list[list[Bundle]]) -> list[Bundle]:
            trial = [*accepted, *(bundle for kind in kinds for bundle in kind)]
            if not kinds or self._runs(_kept({bundle: count(bundle) for bundle in trial})):
                return trial
            half = len(kinds) // 2
            return add(add(accepted, kinds[:half]), kinds[half:]) if half else accepted

        by_kind = defaultdict(list)
        for bundle in bundles:
            by_kind[frozenset(re.sub(r"\.\d+", "", axis.name) for axis in bundle.axes)].append(bundle)
        return add([], list(by_kind.values()))

    def _runs(self, kept: Kept) -> bool:
        trial = copy.deepcopy(self.meta_model)
        try:
            thin(trial, kept)
            shape = self._output_shape(trial)
        except (AssertionError, IndexError, RuntimeError, ValueError):
            return False
        return shape[0] == BATCH and sum(new != old for new, old in zip(shape, self.full_shape, strict=True)) <= 1

    @torch.no_grad()
    def _output_shape(self, model: Any) -> torch.Size:
        return model.forward_features(self.image).shape


def _kept(counts: Mapping[Bundle, int]) -> Kept:
    return keep({bundle: bundle.first(count) for bundle, count in counts.items()})
