"""The rule of a look tree: what each look adds to the answer, and whether an image then leaves or goes on.

The model, its exports, its explanations and the choice of its threshold all follow it from here. An output is
log-probabilities [B, K], and `layout` is that of the class tree.
"""

import torch
from torch import Tensor

from ..core.hierarchy import sure_node

# A later look may not leave a group that an earlier one was this sure of. Less would cost accuracy.
HOLD = 0.995


def refined(before: Tensor | None, logits: Tensor, layout: list[list[int]], threshold: float, hold: float) -> Tensor:
    """The output after one more look, whose `logits` [B, K] divide the probability of the group where it was stuck.

    Args:
        before: The output after the look before, or None for the first look.
        threshold: The probability that a class must exceed for an image to leave.
        hold: The same for a group to bind the later looks, unless `threshold` is higher.
    """
    if before is None:
        return logits.float().log_softmax(1)
    _, inside = sure_node(before.detach(), layout, max(hold, threshold))
    outside = inside.logical_not()
    mass = before.masked_fill(outside, -torch.inf).logsumexp(1, keepdim=True)
    return torch.where(inside, mass + logits.float().masked_fill(outside, -torch.inf).log_softmax(1), before)


def goes_on(output: Tensor, threshold: float) -> Tensor:
    """Whether each image needs another look [B]: no class has more than this probability."""
    return output.amax(1).exp() <= threshold


def outputs_by_look(logits: list[Tensor], layout: list[list[int]], threshold: float, hold: float) -> list[Tensor]:
    """Each solver's logits [B, K] -> the output after each look, as if no image had left before it."""
    outputs = [refined(None, logits[0], layout, threshold, hold)]
    for later in logits[1:]:
        outputs.append(refined(outputs[-1], later, layout, threshold, hold))
    return outputs


def answering_look(outputs: list[Tensor], threshold: float) -> Tensor:
    """The output after each look -> the look at which each image leaves [B]."""
    taken = torch.zeros_like(outputs[0][:, 0], dtype=torch.long)
    for look in range(len(outputs) - 1):
        taken = taken + ((taken == look) & goes_on(outputs[look], threshold)).long()
    return taken


def route(logits: list[Tensor], layout: list[list[int]], threshold: float, hold: float) -> tuple[Tensor, Tensor]:
    """Each solver's logits [B, K] -> the tree's output, and the look that answered [B]."""
    outputs = outputs_by_look(logits, layout, threshold, hold)
    taken = answering_look(outputs, threshold)
    output = outputs[0]
    for look in range(1, len(outputs)):
        output = torch.where((taken == look).unsqueeze(1), outputs[look], output)
    return output, taken
