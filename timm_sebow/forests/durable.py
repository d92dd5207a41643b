"""The forest layer inside an image model, where libraries that know nothing of forests average and reload it."""

from typing import Any

import torch
from timm.layers import register_notrace_module
from torch import Tensor

from .layer import Forest

_INDICES = ("features", "divides")


@register_notrace_module
class DurableForest(Forest):
    """A forest that holds each index a second time, as bits, and routes and saves by those.

    torch's `AveragedModel` averages integer buffers as floats and rounds them down, which would rewire the trees. It
    leaves booleans as they are. The indices cannot be hidden from it, as DDP copies the same buffers between processes.
    """

    __constants__ = (*Forest.__constants__, "index_bits")  # type: ignore[assignment]
    index_bits = 24

    features_bits: Tensor
    divides_bits: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in _INDICES:
            self._keep_as_bits(name)

    def _keep_as_bits(self, name: str) -> None:
        indices = getattr(self, name)
        places = torch.arange(self.index_bits, device=indices.device)
        self.register_buffer(f"{name}_bits", (indices.long().unsqueeze(-1) >> places) % 2 == 1, persistent=False)

    def _from_bits(self, bits: Tensor) -> Tensor:
        place_values = 2 ** torch.arange(self.index_bits, device=bits.device)
        return (bits.long() * place_values).sum(-1)

    def columns(self) -> Tensor:
        return self._from_bits(self.features_bits)

    def divided_leaves(self) -> Tensor:
        return self._from_bits(self.divides_bits)

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        """These are copies, so timm's averaging, which writes into a state dict's tensors, changes nothing either."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:
            destination[f"{prefix}features"] = self.columns()
            destination[f"{prefix}divides"] = self.divided_leaves()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        for name in _INDICES:
            if prefix + name in state_dict:
                self._keep_as_bits(name)

    def init_non_persistent_buffers(self) -> None:
        """transformers calls this once it has set the saved tensors, which it marks. The others are then arbitrary."""
        for name in _INDICES:
            self._keep_as_bits(name)
        has_splits, has_leaves = (getattr(tensor, "_is_hf_initialized", False) for tensor in (self.weight, self.counts))
        if has_splits and not has_leaves:  # The number of classes was changed.
            self.counts.fill_(1)
