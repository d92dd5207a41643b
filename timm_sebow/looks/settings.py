"""Settings of `fit`. None lets the run choose."""

from dataclasses import dataclass

from ..config.base import (
    BatchSize,
    Count,
    FilePath,
    Positive,
    Precision,
    Probability,
    Several,
    Share,
    Source,
    Switch,
    flag,
)
from ..errors import InputError
from ..runs.settings import RunConfig


@dataclass(frozen=True, kw_only=True)
class FitConfig(RunConfig):
    """Wire pretrained models into a look tree for your images, and tune the cheap one where that pays."""

    looks: Several[Source] | None = None
    """The pretrained timm models to choose from, each as name@size, or your own in the forms of --teacher. Default:
    MobileNetV3 at 128 and 224 pixels, and DINOv2 at 112, 168 and 224."""
    teacher: Source | None = None
    """A classifier to make cheaper, in place of labels: a pretrained name, a saved folder, hf-hub:id, a checkpoint of
    timm's train.py, or architecture:file for bare weights. Add @size if it does not state its image size."""
    agreement: Share | None = None
    """The least share of new images on which the tree gives the teacher's answer, with 90% confidence. Default:
    0.98."""
    tune: Switch = "auto"
    """Whether to train the cheap look on your images. auto does where that may pay, and no takes no gradient step."""
    flip: bool | None = None
    """Whether tuning may mirror images. no rules out quarter turns too. Default: as the images show."""
    max_macs: Count | None = None
    """The most that an image may cost on average, such as 500M."""
    max_megabytes: Positive | None = None
    """The largest size of the saved weights."""
    hierarchy: Source | None = None
    """Your own groups of classes: a YAML file, or the word folders for nested class folders. Default: found from the
    images."""
    threshold: Probability | None = None
    """How sure a look must be for an image to leave. Default: chosen with the looks."""
    reuse: FilePath | None = None
    """An earlier fit's folder. The images that it has seen are not looked at again."""
    batch_size: BatchSize = 16
    """Images per pass, in each process."""
    validation_share: Share | None = None
    """Hold out this share of the training images. Default: none, as every image is cross-validated."""
    precision: Precision = "fp32"
    """auto takes bf16 where the hardware has it."""

    def check(self) -> None:
        super().check()
        if self.teacher is None:
            if self.agreement is not None:
                raise InputError("--agreement needs --teacher.")
            return
        for name in ("threshold", "max_macs", "max_megabytes", "recall", "validation_share"):
            if getattr(self, name) is not None:
                raise InputError(f"With --teacher, --agreement alone chooses the tree, so there is no {flag(name)}.")
        if self.crop is not None:
            raise InputError("With --teacher, images are prepared as for the teacher, so there is no --crop.")
        if self.hierarchy == "folders":
            raise InputError("With --teacher, the classes are the teacher's, so give --hierarchy as a YAML file.")
