"""What a tree needs of its data to say "unknown": at the end of a run, and again after it was trained elsewhere."""

import numpy as np
import torch
from torch import Tensor

from ..config.shared import DataConfig
from ..core.eval_mode import in_eval_mode
from ..core.labels import class_names
from ..core.memory import Remembering, contrast
from ..core.novelty import remember_contrast, remember_features
from ..data.chunks import Columns
from ..data.folds import even_sample
from ..data.pictures import data_config
from ..data.splits import Split
from ..errors import InputError
from ..input_config import InputConfig
from ..training.evaluation import Pass
from .inputs import read_data, with_validation
from .matching import is_nested, renumbered

MOST_FOR_CONTRAST = 500
MOST_REMEMBERED = 10_000


def finish_memory(model: object, train: Split, inputs: InputConfig) -> None:
    """Once a model's weights are final: tell any memory where blank frames begin, and tie it to those weights."""
    if not isinstance(model, Remembering) or not model.has_memory():
        return
    rows = np.random.default_rng(0).permutation(len(train))[:MOST_FOR_CONTRAST]
    columns = Pass.alone(train, inputs).collect(lambda images, _: {"contrast": contrast(images)}, torch.tensor(rows))
    remember_contrast(model.solver_list(), columns["contrast"])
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
    solvers = model.solver_list()
    widths = [solver.remembered for solver in solvers]
    seen = _features(in_eval_mode(model), train, inputs)
    new = _features(in_eval_mode(model), data.splits["validation"], inputs)
    trained, held_out = (columns["features"].split(widths, 1) for columns in (seen, new))
    remember_features(solvers, trained, seen["labels"], held_out, new["taken"], model.centres_memory)
    finish_memory(model, train, inputs)


def _features(model: Remembering, split: Split, inputs: InputConfig) -> Columns:
    """For a sample of the split: all solvers' features side by side, the solver that answered, and the label."""
    weight = model.solver_list()[0].weight

    def read(images: Tensor, labels: Tensor) -> Columns:
        by_solver, taken = model.remembered_features(images.to(weight))
        return {"features": torch.cat(by_solver, 1).float(), "taken": taken, "labels": labels}

    over = Pass.alone(split, inputs, weight.device, "Calibrating")
    return over.collect(read, even_sample(over.images.labels, MOST_REMEMBERED))
