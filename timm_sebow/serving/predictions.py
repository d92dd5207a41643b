"""`predict`: an answer for each image."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from ..core.hierarchy import SURE, Hierarchy, sure_node
from ..core.labels import class_names
from ..core.routed import RoutedModel, hierarchy_of, name_routes
from ..core.solver import Answer
from ..core.targets import Target, targets_of, without_bias
from ..data.ahead import ahead
from ..data.listing import list_files
from ..data.pictures import ImageInput, Preprocessing, data_config
from ..errors import InputError
from ..files import check_new
from ..progress import progress_bar, warn
from ..runs.reports.rows import Row, save_rows
from ..runs.saved.loading import NOT_FINITE
from ..training.runtime import thread_limit
from .classifier import open_classifier
from .onnx_files import OnnxModel
from .settings import PredictConfig

Skip = Callable[[Exception], None]
"""Is told of each input that cannot be used."""


@dataclass(frozen=True)
class Prediction:
    """One image's answer.

    Args:
        file: Its path, if it came from one.
        label, confidence: The model's answer, and the probability of that class.
        route: The way that it took.
        group: The classes in the smallest group that has more than 97% of the probability.
        unknown: Whether it is unlike the training images. None if the model cannot tell.
        probabilities: Each class's, the most probable first. With `top`, only that many.
        most_probable: None if that class is the label. Only a recall target gives another label.
    """

    file: str | None
    label: str
    confidence: float
    route: str
    group: list[str]
    unknown: bool | None
    probabilities: dict[str, float] = field(repr=False)
    most_probable: str | None = None


def predict_all(config: PredictConfig) -> list[Prediction]:
    """An image that cannot be read is an error, or with `skip_unreadable` a warning."""

    def skip(error: Exception) -> None:
        if not config.skip_unreadable:
            raise error
        warn(f"Skipped: {error}")

    check_new(config.output)
    pairs = list(_predictions(config, skip, config.top))
    if config.output:
        save_rows((row for _, row in pairs), config.chosen_format(), config.output)
    return [prediction for prediction, _ in pairs]


def prediction_rows(config: PredictConfig, skip: Skip) -> Iterator[Row]:
    """With the columns that the model can fill. An image that cannot be read goes to `skip`."""
    return (row for _, row in _predictions(config, skip, config.top or 1))


def _predictions(config: PredictConfig, skip: Skip, top: int | None) -> Iterator[tuple[Prediction, Row]]:
    with thread_limit(config.threads):
        model, classify = open_classifier(config)
        names = class_names(model)
        hierarchy = hierarchy_of(model)
        targets = targets_of(model)
        route_names = model.route_names() if isinstance(model, RoutedModel | OnnxModel) else []
        images = list(_images(config, skip))
        for files, inputs in _batches(images, Preprocessing(data_config(model)), config, skip):
            for prediction in _read_out(classify(inputs), files, names, route_names, hierarchy, targets, top):
                yield prediction, _row(prediction, hierarchy is not None, config.top is not None, bool(targets))


def _images(config: PredictConfig, skip: Skip) -> Iterator[ImageInput]:
    """The images that were given, with each folder's in its place."""
    for image in config.each_image():
        if not isinstance(image, str) or not os.path.isdir(os.path.expanduser(image)):
            yield image
            continue
        folder = Path(image).expanduser()
        listing = list_files(folder)
        if config.output:  # Otherwise they would stand among the rows that the command prints.
            for note in listing.notes():
                warn(note)
        if not listing.images:
            skip(InputError(f"There are no images in {folder}."))
        yield from map(str, listing.images)


def _batches(
    images: Sequence[ImageInput], preprocess: Preprocessing, config: PredictConfig, skip: Skip
) -> Iterator[tuple[list[str | None], Tensor]]:
    """For each batch of the readable images: their paths, and the model's input [B, C, H, W]."""
    read = partial(_read, preprocess)
    if len(images) == 1:  # A service's usual call, for which starting a thread and a progress bar would be costly.
        yield from _batch(images, [read(images[0])], skip)
        return
    results = ahead(read, images, torch.get_num_threads(), lead=2 * config.batch_size)
    with progress_bar("Predicting", len(images), shown=config.output is not None) as bar:
        for start in range(0, len(images), config.batch_size):
            chunk = images[start : start + config.batch_size]
            yield from _batch(chunk, list(islice(results, len(chunk))), skip)
            bar.update(len(chunk))


def _read(preprocess: Preprocessing, image: ImageInput) -> Tensor | InputError:
    try:
        return preprocess(image)
    except InputError as error:
        return error


def _batch(
    images: Sequence[ImageInput], results: Sequence[Tensor | InputError], skip: Skip
) -> Iterator[tuple[list[str | None], Tensor]]:
    """One batch, or none if no image could be read."""
    files = []
    inputs = []
    for image, result in zip(images, results, strict=True):
        if isinstance(result, InputError):
            skip(result)
        else:
            files.append(image if isinstance(image, str) else None)
            inputs.append(result.detach().float().cpu())
    if not inputs:
        return
    if len({x.shape for x in inputs}) > 1 or inputs[0].ndim != 3:
        raise InputError("Preprocessed images must all be tensors [C, H, W] of the model's input size.")
    yield files, torch.stack(inputs)


def _read_out(
    answer: Answer,
    files: list[str | None],
    names: list[str],
    route_names: list[str],
    hierarchy: Hierarchy | None,
    targets: Sequence[Target],
    top: int | None,
) -> Iterator[Prediction]:
    output = answer.output.float().cpu().log_softmax(1)
    if output.isnan().any():
        raise InputError(NOT_FINITE)
    answers = output.argmax(1).tolist()
    routes = name_routes(answer.taken, route_names or [""])
    unknown = [None] * len(output) if answer.unknown is None else answer.unknown.tolist()
    output = without_bias(output, targets)
    ranked = output.exp().sort(dim=1, descending=True, stable=True)
    rankings = zip(ranked.indices[:, :top].tolist(), ranked.values[:, :top].tolist(), strict=True)
    for row, (labels, shares) in enumerate(rankings):
        probabilities: dict[str, float] = {}
        for label, share in zip(labels, shares, strict=True):
            # Classes may share a name, as ImageNet's two cranes do.
            probabilities[names[label]] = round(probabilities.get(names[label], 0.0) + share, 6)
        if shares[0] > SURE:
            group = [names[labels[0]]]
        elif hierarchy is None:
            group = list(names)
        else:
            node = int(sure_node(output[row : row + 1], hierarchy.layout, SURE)[0])
            group = [names[label] for label in hierarchy.members[node]]
        yield Prediction(
            file=files[row],
            label=names[answers[row]],
            confidence=round(float(output[row, answers[row]].exp()), 6),
            route=routes[row],
            group=group,
            unknown=unknown[row],
            probabilities=probabilities,
            most_probable=names[labels[0]] if targets and labels[0] != answers[row] else None,
        )


def _row(prediction: Prediction, grouped: bool, ranked: bool, biased: bool) -> Row:
    row = dict(vars(prediction))
    if not grouped:
        del row["group"]
    if prediction.unknown is None:
        del row["unknown"]
    if not ranked:
        del row["probabilities"]
    if not biased:
        del row["most_probable"]
    return row
