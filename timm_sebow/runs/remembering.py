"""What a tree needs of its data to say "unknown": at the end of a run, and again after it was trained elsewhere."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..config.shared import DataConfig
from ..core.labels import class_names
from ..core.memory import Remembering, contrast
from ..core.novelty import remember_contrast, remember_features
from ..data.decoding import Reader
from ..data.folds import even_sample
from ..data.pictures import Preprocessing, data_config
from ..data.splits import Split
from ..errors import InputError
from ..input_config import InputConfig
from ..progress import progress_bar
from .inputs import read_data, with_validation
from .matching import is_nested, renumbered

MOST_FOR_CONTRAST = 500
MOST_REMEMBERED = 10_000
BATCH_SIZE = 32


class _Features(NamedTuple):
    by_solver: list[Tensor]  # Each [n, width]
    taken: Tensor  # [n]
    labels: Tensor  # [n]


def finish_memory(model: object, train: Split, inputs: InputConfig) -> None:
    """Once a model's weights are final: tell it where blank frames begin, and tie its memory to those weights.

    Args:
        model: Any model. One whose solvers remember nothing stays as it is.
        train: Its training images.
        inputs: How they are prepared.
    """
    if not isinstance(model, Remembering) or not model.has_memory():
        return
    rows = np.random.default_rng(0).permutation(len(train))[:MOST_FOR_CONTRAST]
    contrasts = [contrast(images) for images in _batches(train, sorted(rows.tolist()), inputs)]
    remember_contrast(model.solver_list(), torch.cat(contrasts))
    model.seal_memory()


def calibrate_again(model: object, config: DataConfig) -> None:
    """Replace a model's memory by one that is made with its present weights, from the data that `config` names."""
    if not isinstance(model, Remembering) or not model.num_classes:
        raise InputError(f"calibrate takes a loaded tree or look tree with classes, not a {type(model).__name__}.")
    data = with_validation(read_data(config, nested=is_nested(model, config)), config)
    train = renumbered(data.splits["train"], data.class_names, model)
    missing = sorted(set(range(model.num_classes)) - set(train.labels.tolist()))
    if missing:
        example = class_names(model)[missing[0]]
        raise InputError(f"calibrate needs images of every class, and {len(missing):,} have none, such as {example!r}.")

    inputs = data_config(model)
    modes = {module: module.training for module in model.modules()}
    try:
        seen = _features(model.eval(), train, inputs)
        new = _features(model, data.splits["validation"], inputs)
    finally:
        for module, training in modes.items():
            module.training = training
    remember_features(model.solver_list(), seen.by_solver, seen.labels, new.by_solver, new.taken, model.centres_memory)
    finish_memory(model, train, inputs)


@torch.no_grad()
def _features(model: Remembering, split: Split, inputs: InputConfig) -> _Features:
    labels = torch.tensor(split.labels)
    rows = even_sample(labels, MOST_REMEMBERED)
    weight = model.solver_list()[0].weight
    features = []
    taken = []
    with progress_bar("Calibrating", len(rows)) as bar:
        for images in _batches(split, rows.tolist(), inputs):
            by_solver, solvers = model.remembered_features(images.to(weight))
            features.append([part.float().cpu() for part in by_solver])
            taken.append(solvers.cpu())
            bar.update(len(images))
    return _Features([torch.cat(parts) for parts in zip(*features, strict=True)], torch.cat(taken), labels[rows])


def _batches(split: Split, rows: list[int], inputs: InputConfig) -> Iterator[Tensor]:
    """These rows as the model's input [B, C, H, W], in order."""
    prepare = Preprocessing(inputs)
    reader = Reader(prepare.side, inputs.get("pixel_range"))
    images = (image for _, image in reader.read("given", split, prepare, rows))
    for batch in iter(lambda: list(islice(images, BATCH_SIZE)), []):
        yield torch.stack(batch)
    reader.check()
