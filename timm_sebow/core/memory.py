"""When a tree may say "unknown": only while its weights are those that its solvers' memory was made with."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .routed import RoutedModel
from .solver import Solver

# Contrast is measured on about this many cells a side, over which a sensor's noise averages out.
CONTRAST_SIDE = 32


class Remembering(RoutedModel):
    """A routed model whose solvers may remember their training images."""

    centres_memory = True
    """Whether a solver remembers directions from its features' mean, or from zero."""

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_post_hook(_seal_older_memory)

    @abstractmethod
    def solver_list(self) -> list[Solver]:
        """In the order of an answer's `taken`."""

    @abstractmethod
    def remembered_features(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        """Images [B, C, H, W] -> what each solver remembers of them [B, width], and the solver that each takes [B]."""

    def has_memory(self) -> bool:
        """Whether the solvers remember training images, with whichever weights."""
        solvers = self.solver_list()
        return bool(solvers) and all(solver.cutoffs is not None for solver in solvers)

    def can_tell_unknown(self) -> bool:
        """Whether they do, and the weights have not changed since."""
        if not self.has_memory():
            return False
        sealed = self.solver_list()[0].fingerprint
        return sealed is None or torch.equal(sealed.float(), self._fingerprint().float())

    def unknown_in(self, x: Tensor, features: Sequence[Tensor], taken: Tensor, keep_known: float) -> Tensor | None:
        """Whether the solver that each image took finds it unknown [B], if it can tell. Each solver has `features`."""
        if not self.can_tell_unknown():
            return None
        contrasts = contrast(x)
        pairs = zip(self.solver_list(), features, strict=True)
        flags = torch.stack([solver.is_unknown(own, contrasts, keep_known) for solver, own in pairs], 1)
        return flags.long().gather(1, taken[:, None])[:, 0] > 0  # Not every runtime gathers bools.

    def seal_memory(self) -> None:
        """Note the present weights as those of the memory, unless it is sealed already."""
        solvers = self.solver_list()
        if self.has_memory() and solvers[0].fingerprint is None:
            solvers[0].fingerprint = self._fingerprint()

    def settle_memory(self) -> None:
        """For a copy that is to be folded or exported: drop a stale memory, and no longer check a fresh one."""
        fresh = self.can_tell_unknown()
        for solver in self.solver_list():
            solver.fingerprint = None
            if not fresh:
                solver.forget()

    @torch.no_grad()
    def _fingerprint(self) -> Tensor:
        """The first number of each parameter and running mean, sorted, so that layouts and names do not matter.

        It is kept as a buffer and not as a hash, so that `half()` rounds it just as it rounds the weights.
        """
        firsts = []
        modules: list[nn.Module] = [self]
        # Every answer pays for this walk, and `parameters()` and `named_buffers()` take several times as long.
        for module in modules:
            modules += [child for child in module._modules.values() if child is not None]
            for tensor in (*module._parameters.values(), module._buffers.get("running_mean")):
                if tensor is not None and tensor.numel():
                    firsts.append(tensor.as_strided((1,), (1,)))
        return torch.cat(firsts).sort().values


def _seal_older_memory(model: Remembering, _: object) -> None:
    """Up to release 0.5, weights were saved without a fingerprint."""
    model.seal_memory()


def contrast(images: Tensor) -> Tensor:
    """Images [B, C, H, W] -> the strength of each one's strongest edge or spot [B], in the input's own units.

    That is the greatest difference between a cell and the mean of those around it, which even shading does not raise.
    """
    cell = max(1, min(images.shape[2:]) // CONTRAST_SIDE)
    cells = (F.avg_pool2d(images, cell) if cell > 1 else images).float()
    if min(cells.shape[2:]) < 3:
        return torch.full_like(cells[:, 0, 0, 0], torch.inf)
    # With so few channels, pooling takes twenty times as long as these sums.
    columns = cells[:, :, :-2] + cells[:, :, 1:-1] + cells[:, :, 2:]
    around = (columns[..., :-2] + columns[..., 1:-1] + columns[..., 2:]) / 9
    return (cells[:, :, 1:-1, 1:-1] - around).abs().flatten(1).amax(1)
