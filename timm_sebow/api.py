"""The public functions. Each takes the fields of its config as keywords, which are also its command's flags."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from .config.base import Config
from .forests import picture as _forest_picture  # noqa: F401
from .forests import story as _forest_story  # noqa: F401
from .looks import picture as _looks_picture  # noqa: F401
from .looks import story as _looks_story  # noqa: F401
from .looks import summary as _looks_summary  # noqa: F401
from .looks.fit import FIT
from .looks.settings import FitConfig
from .progress import say
from .runs.remembering import calibrate_again
from .runs.run import Method, Result, run
from .runs.settings import CalibrateConfig, RunConfig
from .sebow import picture as _sebow_picture  # noqa: F401
from .sebow import story as _sebow_story  # noqa: F401
from .sebow import summary as _sebow_summary  # noqa: F401
from .sebow.search import SEARCH
from .sebow.settings import SearchConfig, TrainConfig
from .sebow.train import TRAIN
from .serving.deploy import deploy
from .serving.drawing import draw
from .serving.evaluate import run_evaluation
from .serving.explanation import explain
from .serving.exports.exporting import export_model
from .serving.predictions import Prediction, predict_all
from .serving.publishing import check_destination, publish_model
from .serving.settings import EvaluateConfig, ExportConfig, PredictConfig, PublishConfig

__all__ = [
    "calibrate",
    "deploy",
    "draw",
    "evaluate",
    "explain",
    "export",
    "fit",
    "predict",
    "publish",
    "search",
    "train",
]

Keywords = ParamSpec("Keywords")
Settings = TypeVar("Settings", bound=Config)
Returned = TypeVar("Returned")


def _takes(
    config: Callable[Keywords, Settings],
) -> Callable[[Callable[[Settings], Returned]], Callable[Keywords, Returned]]:
    """Make a function of a config into one of the config's fields. Editors and `help` then show those."""

    def decorate(job: Callable[[Settings], Returned]) -> Callable[Keywords, Returned]:
        @functools.wraps(job)
        def function(*args: Keywords.args, **kwargs: Keywords.kwargs) -> Returned:
            return job(config(*args, **kwargs))

        signature = inspect.signature(config).replace(return_annotation=job.__annotations__["return"])
        meanings = config.docs()  # type: ignore[attr-defined]
        arguments = [f"    {name}: {meanings[name]}" for name in signature.parameters]
        function.__doc__ = "\n".join([str(inspect.getdoc(job)), "", "Args:", *arguments])
        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    return decorate


def start_run(config: RunConfig, default_parent: Path | None = None) -> Result:
    """Run the method that these settings are of, and publish its model if they ask for that."""
    if config.push_to_hub is not None:
        check_destination(config.push_to_hub, config.license)

    def publish_if_asked(folder: Path) -> None:
        if config.push_to_hub is not None:
            address = publish(
                folder, config.push_to_hub, public=config.public, license=config.license, data_credit=config.data_credit
            )
            say(f"Published to {address}.")

    return run(_method_of(config), config, publish_if_asked, default_parent)


def _method_of(config: RunConfig) -> Method:
    if isinstance(config, FitConfig):
        return FIT
    return SEARCH if isinstance(config, SearchConfig) else TRAIN


@_takes(SearchConfig)
def search(config: SearchConfig) -> Result:
    """SeBoW: train a supernet, select a tree from it, and train that tree."""
    return start_run(config)


@_takes(TrainConfig)
def train(config: TrainConfig) -> Result:
    """Train a given tree or any other model, or fine-tune a trained tree."""
    return start_run(config)


@_takes(FitConfig)
def fit(config: FitConfig) -> Result:
    """Make a look tree for these images: a cascade of pretrained models, whose cheapest is tuned where that pays."""
    return start_run(config)


@_takes(EvaluateConfig)
def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    """Measure a model on labelled images. Returns a dict like a run's `metrics["final"]`.

    The images may be of only some of the model's classes. Where the model's run folder is at hand, copies of training
    images are left out, and counted in `copies_left_out`. The figures of an `.onnx` file lack parameters and MACs.
    """
    return run_evaluation(config)


@_takes(PredictConfig)
def predict(config: PredictConfig) -> list[Prediction]:
    """Classify images. Returns a prediction for each.

    A loaded model is neither changed nor copied, and several threads may use it at once. It runs on the device where
    it is, unless `device` names another. A name or a path is loaded anew for each call. The model may also be an
    onnxruntime session of an exported file. `threads` is a setting of the whole process, so a service leaves it out.
    """
    return predict_all(config)


@_takes(CalibrateConfig)
def calibrate(config: CalibrateConfig) -> None:
    """Let a tree say "unknown" again, after its weights have changed. Its classes and probabilities stay as they are.

    The data must have images of all its classes. The cut-offs are set on the validation split, which the model should
    not have been trained on. If there is none, a share of the subjects serves.
    """
    calibrate_again(config.model, config)


@_takes(ExportConfig)
def export(config: ExportConfig) -> None:
    """Write a new `.onnx` or `.pt2` file with a free batch size, and check it against torch.

    The graph takes preprocessed `images` [batch, C, H, W], and gives `output` [batch, classes]. The file holds the
    class names and the preprocessing too, and keeps the `threshold` and `keep_known` that it was exported with.
    """
    export_model(config)


@_takes(PublishConfig)
def publish(config: PublishConfig) -> str:
    """Upload a model's config, weights, card and picture to the Hub, and return the repository's URL.

    A saved model keeps its card. A module gets a new card with no results, since its weights may have changed.
    """
    return publish_model(config)
