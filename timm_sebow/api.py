"""The public functions. Each builds a config from its keywords, which are its command's flags, and runs the job."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import numpy as np
from accelerate import Accelerator
from torch import Tensor, nn

from .config.base import Config, Inference, Precision
from .config.fit import FitConfig
from .config.models import EvaluateConfig, ExportConfig, PredictConfig
from .config.training import SearchConfig, TrainConfig
from .data.pictures import Encoded, ImageInput
from .deployment.exporting import export_model
from .explaining.predictions import Prediction, predict_all
from .methods.run import run
from .models.solver import KEEP_KNOWN
from .runs.evaluate import run_evaluation
from .runs.result import Result

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Model = nn.Module | str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])


def _takes(config: type[Config], *hidden: str) -> Callable[[Function], Function]:
    """Show the config's fields in the function's signature and help, in place of `**settings`."""

    def describe(function: Function) -> Function:
        signature, docs = inspect.signature(function), config.docs()
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        more = [field for field in fields(config) if field.name not in (*signature.parameters, *hidden)]
        keywords = [inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default) for each in more]
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
        lines = "".join(f"\n    {field.name}: {docs[field.name]}" for field in more)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nKeywords:{lines}"
        return function

    return describe


@_takes(FitConfig)
def fit(data: Any = None, *, accelerator: Accelerator | None = None, **settings: Any) -> Result:
    """Wire pretrained models into a look tree for these photos, with no gradient steps."""
    return run(FitConfig(data=data, **settings), accelerator)


@_takes(SearchConfig)
def search(data: Any = None, *, accelerator: Accelerator | None = None, **settings: Any) -> Result:
    """SeBoW: train a supernet, select a tree from it, and train that tree."""
    return run(SearchConfig(data=data, **settings), accelerator)


@_takes(TrainConfig)
def train(data: Any = None, *, accelerator: Accelerator | None = None, **settings: Any) -> Result:
    """Train a given tree or any timm model, or fine-tune a trained tree."""
    return run(TrainConfig(data=data, **settings), accelerator)


def evaluate(
    model: "Model | InferenceSession",
    data: Any = None,
    *,
    split: Literal["train", "validation", "test"] | None = None,
    threshold: float | None = None,
    keep_known: float = KEEP_KNOWN,
    second_branch: float | None = None,
    output: str | os.PathLike[str] | None = None,
    data_config: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    subject_column: str | None = None,
    top_folders: Literal["classes", "batches"] | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    validation_share: float | None = None,
    workers: int | None = None,
    batch_size: int = 64,
    precision: Precision = "fp32",
    threads: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    accelerator: Accelerator | None = None,
) -> dict[str, Any]:
    """Measure a model on labelled images. Returns a dict like a run's `metrics["final"]`.

    Args:
        model: Any model, or an exported `.onnx` file, whose figures lack parameters and MACs.
        data: Labelled images, as for `fit`. They may hold only some of the model's classes.
        split: By default test, else validation, else every image.
        threshold: A look tree's dial, from 0 to 1: lower is cheaper. By default, as it was saved.
        keep_known: The share of images like the training ones that is not called unknown.
        second_branch: Also measure a tree that follows each second choice with more than this probability.
        output: A new JSON file for the figures.
        data_config, image_column, label_column, subject_column, top_folders, skip_unreadable, workers: How to read
            the data, as for `fit`.
        seed, validation_share: Those of the run, to measure on the validation split that it held out.
        batch_size: Images per pass, in each process.
        precision, threads, device, accelerator: Where and how it runs, as for `fit`.
    """
    config = EvaluateConfig(
        model=model,
        data=data,
        split=split,
        threshold=threshold,
        keep_known=keep_known,
        second_branch=second_branch,
        output=cast(Path | None, output),
        data_config=data_config,
        image_column=image_column,
        label_column=label_column,
        subject_column=subject_column,
        top_folders=top_folders,
        skip_unreadable=skip_unreadable,
        seed=seed,
        validation_share=validation_share,
        workers=workers,
        batch_size=batch_size,
        precision=precision,
        threads=threads,
        device=device,
    )
    return run_evaluation(config, accelerator)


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
    output: str | os.PathLike[str] | None = None,
    format: Literal["table", "csv", "jsonl"] | None = None,
    batch_size: int = 64,
    precision: Precision = "fp32",
    threads: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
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
    config = PredictConfig(
        model=model,
        files=_as_images(images),
        top=top,
        skip_unreadable=skip_unreadable,
        threshold=threshold,
        keep_known=keep_known,
        inference=inference,
        second_branch=second_branch,
        output=cast(Path | None, output),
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
    path: str | os.PathLike[str],
    inference: Inference = "single_path",
    *,
    routes: bool = False,
    int8: bool = False,
    data: Any = None,
    threshold: float | None = None,
    keep_known: float = KEEP_KNOWN,
    data_config: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    subject_column: str | None = None,
    top_folders: Literal["classes", "batches"] | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    validation_share: float | None = None,
    workers: int | None = None,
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
        data_config, image_column, label_column, subject_column, top_folders, skip_unreadable, workers: How to read
            the data, as for `fit`.
        seed, validation_share: Those of the run, so that `int8` is judged on the images that it held out.
    """
    config = ExportConfig(
        model=model,
        output=cast(Path, path),
        inference=inference,
        routes=routes,
        int8=int8,
        data=data,
        threshold=threshold,
        keep_known=keep_known,
        data_config=data_config,
        image_column=image_column,
        label_column=label_column,
        subject_column=subject_column,
        top_folders=top_folders,
        skip_unreadable=skip_unreadable,
        seed=seed,
        validation_share=validation_share,
        workers=workers,
    )
    export_model(config)
