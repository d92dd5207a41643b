"""What every model of this package tells timm about itself."""

from typing import TYPE_CHECKING, Any, ClassVar

from torch import nn

ModelArgs = dict[str, Any]
"""Keywords of `timm.create_model`, as JSON can hold them."""


class TimmModel(nn.Module):
    """A model that describes itself in full, so that it loads as it is now, whoever saves it."""

    __jit_unused_properties__: ClassVar[list[str]] = ["_model_args"]

    if TYPE_CHECKING:  # TorchScript would try to convert the values of a class's annotations, and fail at a config.
        num_classes: int
        in_chans: int
        inference: str
        pretrained_cfg: dict[str, Any]
        pretrained_model_args: ModelArgs

    def model_args(self) -> ModelArgs:
        """The architecture in full, as `config.json` stores it."""
        raise NotImplementedError

    @property
    def _model_args(self) -> ModelArgs:
        """What timm's `save_for_hf` and `push_to_hf_hub` write."""
        return self.model_args() | ({"inference": self.inference} if hasattr(self, "set_inference") else {})

    @_model_args.setter
    def _model_args(self, typed: ModelArgs) -> None:
        """timm notes the keywords that its caller typed. They say how the model began, and may no longer hold."""
