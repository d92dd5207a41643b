"""Make an untrained tree use all of its routes."""

import torch

from timm_sebow.core.solver import lead


@torch.no_grad()
def spread_traffic(tree, images, exit_shares=()):
    """An untrained sender gives every image to one child, which is the easy case. Standardise its logits.

    Exits with margins are set to take `exit_shares` of all the images, one share for each.
    """

    def standardise(fc, inputs):
        fc.weight /= (inputs[0] @ fc.weight.T).std(0)[:, None].clamp(min=1e-12)
        fc.bias.copy_(-(inputs[0] @ fc.weight.T).mean(0))

    hooks = [sender.fc.register_forward_pre_hook(standardise) for sender in tree.senders.values()]
    tree.trace(images)
    for hook in hooks:
        hook.remove()

    exits = [(index, solver) for index, solver in enumerate(tree.solvers.values()) if solver.margin >= 0]
    for (index, solver), share in zip(exits, exit_shares, strict=True):
        solver.margin = 0.0
        trace = tree.trace(images)
        leads = lead(trace.solver_output[:, index], tree.num_classes) * (trace.taken == index)
        solver.margin = leads.quantile(1 - share).item()
