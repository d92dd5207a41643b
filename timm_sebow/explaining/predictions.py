"""`predict`: an answer for each image."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from ..config.models import PredictConfig
from ..data.listing import list_files
from ..data.pictures import Preprocessing, data_config
from ..errors import InputError
from ..files import check_new
from ..forest import DeepForest
from ..hub.loading import NOT_FINITE, dialled
from ..models.hierarchy import SURE, Hierarchy, sure_node
from ..models.labels import class_names
from ..models.tree import follow_second_branch
from ..progress import progress_bar, warn
from ..reports.overview import route_names
from ..reports.rows import Row, save_rows
from ..training.runtime import runtime

Skip = Callable[[Exception], None]


@dataclass(frozen=True)
class Prediction:
    """One image's answer.

    Args:
        file: Its path, if it came from one.
        label, confidence: The most probable class, and its probability.
        route: The way that it took.
        group: The classes in the smallest group that has more than 97% of the probability.
        unknown: Whether it is unlike the training images. None if the model cannot tell.
    """

    file: str | None
    label: str
    confidence: float
    route: str
    group: list[str]
    unknown: bool | None


def predict_all(config: PredictConfig, accelerator: Accelerator | None = None) -> list[Prediction]:
    """An image that cannot be read is an error."""

    def refuse(error: Exception) -> None:
        raise error

    check_new(config.output)
    pairs = list(_predictions(config, accelerator, refuse))
    if config.output:
        save_rows((row for _, row in pairs), config.chosen_format(), config.output)
    return [prediction for prediction, _ in pairs]


def prediction_rows(config: PredictConfig, skip: Skip) -> Iterator[Row]:
    """With the columns that the model can fill. An image that cannot be read goes to `skip`."""
    return (row for _, row in _predictions(config, None, skip))


def _predictions(
    config: PredictConfig, accelerator: Accelerator | None, skip: Skip
) -> Iterator[tuple[Prediction, Row]]:
    with runtime(config, accelerator) as accelerator:
        if accelerator.num_processes > 1:
            raise InputError("predict runs in one process.")
        model = dialled(config, accelerator.device)
        if hasattr(model, "set_inference"):
            model.set_inference(config.inference)
        if config.second_branch is not None:
            follow_second_branch(model, config.inference, config.second_branch)
        preprocess, names, images = Preprocessing(data_config(model)), class_names(model), list(_images(config, skip))
        own = getattr(model, "hierarchy", None)
        hierarchy = own or Hierarchy.flat(len(names))

        def read(image: Any) -> Tensor | InputError:
            try:
                return preprocess(image)
            except InputError as error:
                return error

        bar = progress_bar("Predicting", len(images), shown=config.output is not None)
        with bar, ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(images), config.batch_size):
                chunk, files, inputs = images[start : start + config.batch_size], [], []
                for image, x in zip(chunk, pool.map(read, chunk), strict=True):
                    if isinstance(x, InputError):
                        skip(x)
                    else:
                        files.append(image if isinstance(image, str) else None)
                        inputs.append(x)
                bar.update(len(chunk))
                if not inputs:
                    continue
                with torch.no_grad(), accelerator.autocast():
                    output, routes, unknown = _classify(
                        model, _stacked(inputs).to(accelerator.device), config.keep_known
                    )
                output = output.float().log_softmax(1)
                if output.isnan().any():
                    raise InputError(NOT_FINITE)
                best, labels = (part.tolist() for part in output.exp().max(1))
                for place, node in enumerate(sure_node(output, hierarchy.layout, SURE)[0].tolist()):
                    group = [names[label] for label in hierarchy.members[node]]
                    each = Prediction(
                        files[place], names[labels[place]], round(best[place], 6), routes[place], group, unknown[place]
                    )
                    lacking = {"group": own is None, "unknown": each.unknown is None}
                    yield each, {name: value for name, value in vars(each).items() if not lacking.get(name)}


def _images(config: PredictConfig, skip: Skip) -> Iterator[Any]:
    for image in config.files:
        if not isinstance(image, str) or not os.path.isdir(folder := Path(image).expanduser()):
            yield image
            continue
        listing = list_files(folder)
        # Not among the rows that the command prints.
        for note in listing.notes() if config.output else ():
            warn(note)
        if not listing.images:
            skip(InputError(f"There are no images in {folder}."))
        yield from map(str, listing.images)


def _stacked(inputs: list[Tensor]) -> Tensor:
    if len({each.shape for each in inputs}) > 1 or inputs[0].ndim != 3:
        raise InputError("Preprocessed images must all be tensors [C, H, W] of the model's input size.")
    return torch.stack([each.float().cpu() for each in inputs])


def _classify(model: Any, images: Tensor, keep_known: float) -> tuple[Tensor, list[str], list[Any]]:
    """A route is the first choices under either inference. A forest's is the leaf in each of its trees."""
    silent = [None] * len(images)
    if hasattr(model, "answer"):
        (output, taken, unknown), routes = model.answer(images, keep_known), route_names(model)
        one_path = model.inference == "single_path" and getattr(model, "second_branch", 0.5) == 0.5
        flags = silent if unknown is None else unknown.tolist()
        return output if one_path else model(images), [routes[each] for each in taken.tolist()], flags
    if isinstance(model, DeepForest):
        leaves = model.routes(images)[0][..., -1].tolist()
        return model(images), ["leaves " + " ".join(map(str, row)) for row in leaves], silent
    return model(images), [""] * len(images), silent
