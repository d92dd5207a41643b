"""The search space: every learner may read, and send to, every learner of the neighbouring sections."""

import reprlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..core.base import ModelArgs
from ..core.topology import MAX_NODES_PER_SECTION
from ..errors import InputError, check_int
from .mothers.blueprint import Blueprint
from .network import Network
from .receivers import Receivers

# VGG-13's width in each section, over its first.
DEFAULT_LEARNERS = (1, 2, 4, 8, 8)
# A copied learner is a large part of the mother, so only the last sections have several.
LAST_COPIES = (2, 4)


def _default_learners(blueprint: Blueprint) -> list[int]:
    sections = len(blueprint.cuts)
    if not blueprint.copy:
        return list(DEFAULT_LEARNERS[:sections])
    return [1, *([1] * sections + list(LAST_COPIES))[len(LAST_COPIES) + 1 :]]


class Supernet(Network):
    """What `timm.create_model("sebow_supernet")` gives: the network in which a search finds a tree."""

    def __init__(
        self, blueprint: Blueprint, learners: Sequence[int] | None = None, receiver: str = "softmax", **kwargs: Any
    ) -> None:
        sections = len(blueprint.cuts)
        counts = _default_learners(blueprint) if learners is None else learners
        if not isinstance(counts, list | tuple) or len(counts) != sections or counts[0] != 1:
            raise InputError(
                f"learners must be a count for each of {sections} sections, starting with the root's 1, "
                f"not {reprlib.repr(learners)}."
            )
        for count in counts:
            check_int("The number of learners in a section", count, 1, MAX_NODES_PER_SECTION)
        choices = {
            (section, index): below
            for section, below in enumerate(counts[1:])
            for index in range(counts[section])
            if below > 1
        }
        super().__init__(blueprint, counts, choices, [(sections - 1, index) for index in range(counts[-1])], **kwargs)
        self.receiver_kind = receiver
        self.receivers: Any = nn.ModuleList(
            Receivers(sources, count, receiver) for sources, count in zip([1, *counts], counts, strict=False)
        )

    @torch.jit.ignore
    def model_args(self) -> ModelArgs:
        return {**super().model_args(), "learners": list(self.counts), "receiver": self.receiver_kind}

    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        return {name for name, _ in self.receivers.named_parameters("receivers")}

    def set_temperature(self, temperature: float) -> None:
        """Set the receivers' temperature, Eq. 2's τ. It is saved with the weights.

        Args:
            temperature: At a high one every learner reads all its inputs alike, and at a low one only its strongest.
        """
        for buffer in self.receivers.buffers():
            buffer.fill_(temperature)

    def wiring(self) -> list[list[list[float]]]:
        """The paper's w: for each section after the root, each learner's weights over the section before."""
        return [
            [[1.0]] * count if receivers.logits is None else receivers.logits.float().softmax(1).tolist()
            for receivers, count in zip(self.receivers, self.counts, strict=True)
        ][1:]

    def _maps(self, x: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        sources = [x]
        for section, (receivers, learners) in enumerate(zip(self.receivers, self.learners)):  # noqa: B905
            inputs = receivers(sources)
            sources = []
            for index, learner in enumerate(learners):
                if self.grad_checkpointing and not torch.jit.is_scripting():
                    sources.append(self._checkpointed(section, index, inputs[index]))
                else:
                    sources.append(learner(inputs[index]))
            maps += sources
        return maps

    def _reach(self, root: Tensor, choices: list[Tensor]) -> Tensor:
        reach = [root.unsqueeze(1)]
        used = 0
        for section in range(1, len(self.counts)):
            if self.counts[section] == 1:
                reach.append(reach[0])
            else:
                senders = self.counts[section - 1]
                sent = torch.stack(choices[used : used + senders], 1)  # [B, senders, learners]
                reach.append((reach[-1].unsqueeze(2) + sent).logsumexp(1))  # Eq. 4
                used += senders
        reach.append(reach[-1])
        return torch.cat(reach, 1)
