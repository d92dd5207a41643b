"""`predict`: labels for files."""

import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.folders import find_images
from ..data.pictures import preprocessor
from ..errors import InputError
from ..files import check_new
from ..forest import DeepForest
from ..hub.loading import load_model
from ..models import Tree
from ..models.labels import class_names
from ..models.tree import follow_second_branch
from ..progress import progress_bar
from ..reports.pages import printable
from ..reports.rows import Row, write_rows
from ..reports.traffic import route_name
from ..training.runtime import create_accelerator
from .forest import is_forest, predict_table
from .model_settings import PredictSettings


def run_prediction(settings: PredictSettings) -> None:
    """Files that cannot be read are named as they are met, and make the command fail once the rest are done."""
    check_new(settings.output)
    failures: list[Exception] = []
    paths = [path.expanduser() for path in settings.files]
    model = Path(settings.model).expanduser()
    rows = _tables(model, paths, settings, failures) if is_forest(model) else _images(paths, settings, failures)
    count = write_rows(rows, settings.chosen_format(), settings.output)
    if settings.output and count:
        print(f"Wrote {count:,} prediction(s) to {settings.output}.")
    if failures:
        raise InputError(f"{len(failures):,} file(s) could not be used; {count:,} prediction(s) were made.")


def _report(error: Exception, failures: list[Exception]) -> None:
    print(f"skipped: {printable(str(error))}", file=sys.stderr)
    failures.append(error)


def _tables(model: Path, paths: Sequence[Path], settings: PredictSettings, failures: list[Exception]) -> Iterator[Row]:
    if len(paths) == 1:
        yield from predict_table(model, paths[0], settings)
        return
    for path in paths:
        try:
            yield from ({"file": str(path)} | row for row in predict_table(model, path, settings))
        except (InputError, OSError) as error:
            _report(error, failures)


def _images(paths: Sequence[Path], settings: PredictSettings, failures: list[Exception]) -> Iterator[Row]:
    accelerator = create_accelerator(settings.precision, settings.threads)
    if accelerator.num_processes > 1:
        raise InputError("predict runs in one process.")
    model: Any = load_model(settings.model).to(accelerator.device).eval()
    if hasattr(model, "set_inference"):
        model.set_inference(settings.inference)
    if settings.second_branch is not None:
        follow_second_branch(model, settings.inference, settings.second_branch)
    preprocess, names = preprocessor(model), class_names(model)

    files: list[Path] = []
    for path in paths:
        found = find_images(path) if os.path.isdir(path) else [path]
        files += found
        if not found:
            _report(InputError(f"There are no images in {path}."), failures)

    def read(file: Path) -> Tensor | None:
        try:
            return preprocess(file)
        except InputError as error:
            _report(error, failures)
            return None

    bar = progress_bar("Predicting", len(files), shown=settings.output is not None)
    with bar, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(files), settings.batch_size):
            chunk = files[start : start + settings.batch_size]
            good = [
                (file, image) for file, image in zip(chunk, pool.map(read, chunk), strict=True) if image is not None
            ]
            bar.update(len(chunk))
            if not good:
                continue
            with torch.no_grad(), accelerator.autocast():
                output, routes = _classify(model, torch.stack([image for _, image in good]).to(accelerator.device))
            confidences, labels = (part.tolist() for part in output.float().softmax(1).max(1))
            for (file, _), label, confidence, route in zip(good, labels, confidences, routes, strict=True):
                yield {"file": str(file), "label": names[label], "confidence": round(confidence, 6), "route": route}


def _classify(model: Any, images: Tensor) -> tuple[Tensor, list[str]]:
    """A route is the senders' first choices under either inference. A forest's is the leaf in each of its trees."""
    if isinstance(model, Tree):
        output, taken = model.route(images)
        routes = [route_name(model.topology, solver) for solver in model.topology.solvers]
        one_path = model.inference == "single_path" and model.second_branch == 0.5
        return output if one_path else model(images), [routes[each] for each in taken.tolist()]
    if isinstance(model, DeepForest):
        return model(images), ["leaves " + " ".join(map(str, row)) for row in model.routes(images)[0][..., -1].tolist()]
    return model(images), [""] * len(images)
