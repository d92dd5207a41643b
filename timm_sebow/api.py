"""The public functions. Each builds a config from its keywords, which are its command's flags, and runs the job."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack

import numpy as np
from accelerate import Accelerator
from torch import Tensor, nn

from .config.base import Config, Inference, Precision
from .config.fit import FitConfig
from .config.keywords import DataKeywords, Device, FitKeywords, Model, PathLike, SearchKeywords, TrainKeywords
from .config.models import EvaluateConfig, ExportConfig, PredictConfig
from .config.shared import DataConfig
from .config.training import SearchConfig, TrainConfig
from .data.pictures import Encoded, ImageInput
from .deployment.exporting import export_model
from .inference.evaluate import run_evaluation
from .inference.predictions import Prediction, predict_all
from .methods.run import run
from .models.solver import KEEP_KNOWN
from .runs.remembering import calibrate_again
from .runs.result import Result

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Function = TypeVar("Function", bound=Callable[..., object])


def _documented_by(config: type[Config]) -> Callable[[Function], Function]:
    """Add the config's settings to the function's docstring, each with its default and its meaning."""

    def document(function: Function) -> Function:
        meanings = config.docs()
        lines = [f"    {field.name}={field.default!r}: {meanings[field.name]}" for field in fields(config)]
        function.__doc__ = "\n".join([str(inspect.getdoc(function)), "", "Keywords:", *lines])
        return function

    return document


@_documented_by(FitConfig)
def fit(data: object = None, *, accelerator: Accelerator | None = None, **settings: Unpack[FitKeywords]) -> Result:
    """Wire pretrained models into a look tree for these images, and tune the cheap one where that pays."""
    return run(FitConfig.of(data=data, **settings), accelerator)


@_documented_by(SearchConfig)
def search(
    data: object = None, *, accelerator: Accelerator | None = None, **settings: Unpack[SearchKeywords]
) -> Result:
    """SeBoW: train a supernet, select a tree from it, and train that tree."""
    return run(SearchConfig.of(data=data, **settings), accelerator)


@_documented_by(TrainConfig)
def train(data: object = None, *, accelerator: Accelerator | None = None, **settings: Unpack[TrainKeywords]) -> Result:
    """Train a given tree or any timm model, or fine-tune a trained tree."""
    return run(TrainConfig.of(data=data, **settings), accelerator)


def evaluate(
    model: "Model | InferenceSession",
    data: object = None,
    *,
    split: Literal["train", "validation", "test"] | None = None,
    threshold: float | None = None,
    keep_known: float = KEEP_KNOWN,
    second_branch: float | None = None,
    output: PathLike | None = None,
    batch_size: int = 64,
    precision: Precision = "fp32",
    threads: int | None = None,
    device: Device = "auto",
    accelerator: Accelerator | None = None,
    **reading: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Measure a model on labelled images. Returns a dict like a run's `metrics["final"]`.

    Where the model's run folder is at hand, copies of training images are left out, and counted in `copies_left_out`.

    Args:
        model: Any model, or an exported `.onnx` file, whose figures lack parameters and MACs.
        data: Labelled images, as for `fit`. They may hold only some of the model's classes.
        split: By default test, else validation, else every image.
        threshold: A look tree's dial, from 0 to 1: lower is cheaper. By default, as it was saved.
        keep_known: The share of images like the training ones that is not called unknown.
        second_branch: Also measure a tree that follows each second choice with more than this probability.
        output: A new JSON file for the figures.
        batch_size: Images per pass, in each process.
        precision, threads, device, accelerator: Where and how it runs, as for `fit`.
        reading: How to read the data, as for `fit`. With a run's `seed` and `validation_share`, the validation split
            is the one that it held out.
    """
    config = EvaluateConfig.of(
        model=model,
        data=data,
        split=split,
        threshold=threshold,
        keep_known=keep_known,
        second_branch=second_branch,
        output=output,
        batch_size=batch_size,
        precision=precision,
        threads=threads,
        device=device,
        **reading,
    )
    return run_evaluation(config, accelerator)


def calibrate(model: nn.Module, data: object = None, **reading: Unpack[DataKeywords]) -> None:
    """Let a tree say "unknown" again, after its weights have changed. Its classes and probabilities stay as they are.

    Args:
        model: A loaded tree or look tree, which is changed in place, on its own device.
        data: Labelled images of all its classes, as for `fit`. The cut-offs are set on their validation split, which
            the model should not have been trained on. If there is none, a share of the subjects serves.
        reading: How to read the data, as for `evaluate`.
    """
    calibrate_again(model, DataConfig.of(data=data, **reading))


def predict(
    model: "Model | InferenceSession",
    images: ImageInput | Iterable[ImageInput],
    *,
    top: int | None = None,
    skip_unreadable: bool = False,
    threshold: float | None = None,
    keep_known: float = KEEP_KNOWN,
    inference: Inference = "single_path",
    second_branch: float | None = None,
    output: PathLike | None = None,
    format: Literal["table", "csv", "jsonl"] | None = None,
    batch_size: int = 64,
    precision: Precision = "fp32",
    threads: int | None = None,
    device: Device = "auto",
    accelerator: Accelerator | None = None,
) -> list[Prediction]:
    """Classify images. Returns a prediction for each.

    A loaded model is neither changed nor copied, and several threads may use it at once. A name or a path is loaded
    anew for each call.

    Args:
        model: Any model, an exported `.onnx` file, or an onnxruntime session of one.
        images: One or several of: a file's or a folder's path, a file's bytes, a binary file object, a PIL picture, a
            uint8 array [H, W, C], a uint8 tensor [C, H, W], or a float tensor [C, H, W] that is preprocessed already.
        top: Keep only this many classes in `probabilities`, and write them to `output`. By default, all are kept.
        skip_unreadable: Leave out the images that cannot be read, with a warning for each, where they would raise.
        threshold: A look tree's dial, from 0 to 1: lower is cheaper. By default, as it was saved.
        keep_known: The share of images like the training ones that is not called unknown.
        inference: `"multi_path"` mixes all leaves.
        second_branch: A tree also follows each second choice with more than this probability, from 0 to 0.5.
        output: A new `.csv` or `.jsonl` file for the predictions.
        format: That of `output`, if its name does not tell.
        batch_size: Images per pass.
        precision: `"fp32"` runs the model as it is. `"auto"` takes bf16 where the hardware has it.
        threads: torch's CPU threads during the call. That is a setting of the whole process, so a service leaves it.
        device: `"auto"` runs a loaded model where it is, and loads any other on a GPU if there is one. A loaded model
            on another device than the one named is copied there.
        accelerator: Your own, whose device and precision then hold.
    """
    config = PredictConfig.of(
        model=model,
        files=_as_images(images),
        top=top,
        skip_unreadable=skip_unreadable,
        threshold=threshold,
        keep_known=keep_known,
        inference=inference,
        second_branch=second_branch,
        output=output,
        format=format,
        batch_size=batch_size,
        precision=precision,
        threads=threads,
        device=device,
    )
    return predict_all(config, accelerator)


def _as_images(images: ImageInput | Iterable[ImageInput]) -> tuple[object, ...]:
    """Bytes, files and arrays can be iterated over, and are yet one image."""
    if isinstance(images, np.ndarray | Tensor):
        return tuple(images) if images.ndim in (1, 4) else (images,)  # One dimension: an array of paths.
    if isinstance(images, str | Encoded) or hasattr(images, "read") or not isinstance(images, Iterable):
        return (images,)
    return tuple(images)


def export(
    model: Model,
    path: PathLike,
    inference: Inference = "single_path",
    *,
    routes: bool = False,
    int8: bool = False,
    data: object = None,
    threshold: float | None = None,
    keep_known: float = KEEP_KNOWN,
    threads: int | None = None,
    **reading: Unpack[DataKeywords],
) -> None:
    """Write a new `.onnx` or `.pt2` file with a free batch size, and check it against torch.

    The graph takes preprocessed `images` [batch, C, H, W], and gives `output` [batch, classes]. The file holds the
    class names and the preprocessing too.

    Args:
        model: A module, a pretrained model's name, a run's folder, a saved model's folder or a Hub id.
        path: The file to write. Its ending chooses the format.
        inference: `"single_path"` skips the branches that no image takes. `"multi_path"` has no control flow.
        routes: Add the output `route`, and `group` and `unknown` where the model has them.
        int8: Quantise each node where that is worth it, as measured on `data`.
        data: Images, as for `fit`: for `int8`, and to check the file on.
        threshold, keep_known: As for `predict`. The file keeps them.
        threads: CPU threads, which int8 is also timed with. By default, every core.
        reading: How to read the data, as for `evaluate`.
    """
    config = ExportConfig.of(
        model=model,
        output=path,
        inference=inference,
        routes=routes,
        int8=int8,
        data=data,
        threshold=threshold,
        keep_known=keep_known,
        threads=threads,
        **reading,
    )
    export_model(config)
