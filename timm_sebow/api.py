"""The public functions. Each builds a config from its keywords, which are its command's flags, and runs the job."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from accelerate import Accelerator
from PIL import Image
from torch import Tensor, nn

from .config.base import Config
from .config.fit import FitConfig
from .config.models import EvaluateConfig, ExportConfig, PredictConfig
from .config.training import SearchConfig, TrainConfig
from .deployment.exporting import export_model
from .explaining.predictions import Prediction, predict_all
from .methods.run import run
from .runs.evaluate import run_evaluation
from .runs.result import Result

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


@_takes(EvaluateConfig)
def evaluate(
    model: Model, data: Any = None, *, accelerator: Accelerator | None = None, **settings: Any
) -> dict[str, Any]:
    """Measure a model on labelled images. Returns a dict like a run's `metrics["final"]`."""
    return run_evaluation(EvaluateConfig(model=model, data=data, **settings), accelerator)


@_takes(PredictConfig, "files", "separator", "decimal", "encoding")
def predict(model: Model, images: Any, *, accelerator: Accelerator | None = None, **settings: Any) -> list[Prediction]:
    """Classify paths, folders, pictures, uint8 arrays or preprocessed tensors. Returns a prediction for each."""
    single = isinstance(images, str | os.PathLike | Image.Image) or not isinstance(images, Iterable)
    single |= isinstance(images, np.ndarray | Tensor) and images.ndim in (2, 3)
    return predict_all(
        PredictConfig(model=model, files=(images,) if single else tuple(images), **settings), accelerator
    )


@_takes(ExportConfig, "output")
def export(model: Model, path: str | os.PathLike[str], inference: str = "single_path", **settings: Any) -> None:
    """Write a new `.onnx` or `.pt2` file with a free batch size, and check it against torch.

    The graph takes preprocessed `images` [batch, C, H, W], and gives `output` [batch, classes]. The file holds the
    class names and the preprocessing too.
    """
    export_model(ExportConfig(model=model, output=path, inference=inference, **settings))  # type: ignore[arg-type]
