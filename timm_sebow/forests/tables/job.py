"""`forest`: fit a back-propagation forest to a table. And the part of `predict` that applies one."""

import reprlib
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import recall_score

from ... import __version__
from ...config.shared import TableFormat
from ...errors import InputError
from ...files import atomic, check_new, write_json
from ...progress import say, warn
from ...serving.settings import PredictConfig
from ..settings import ForestConfig
from .estimator import BackpropForestClassifier
from .files import Table
from .storage import FILE_NAME, FORMAT_VERSION

_ESTIMATOR_FLAGS = ("n_estimators", "max_depth", "max_leaf_nodes", "max_features", "image_shape", "epochs")


def run_forest(config: ForestConfig) -> None:
    """Fit, measure and save a forest."""
    output = (config.output or Path("runs", f"{config.data.name.split('.')[0]}-forest")).expanduser()
    if not output.is_dir() or any(output.iterdir()) or output.samefile("."):
        check_new(output)
    x, y = _training_rows(config)
    test = _test_rows(config, config.test, list(x.columns), y) if config.test else None
    output.parent.mkdir(parents=True, exist_ok=True)
    if config.threads:
        torch.set_num_threads(config.threads)

    say(f"Data: {len(x):,} rows, {x.shape[1]:,} features, {len(set(y)):,} classes.")
    missing = int(x.isna().to_numpy().sum())
    if missing:
        say(f"{missing:,} missing value(s) count as their column's mean.")
    flags = {name: getattr(config, name) for name in _ESTIMATOR_FLAGS}
    model = BackpropForestClassifier(**flags, random_state=config.seed, verbose=True)
    start = time.perf_counter()
    # In the order of their names, so that moving a column in the spreadsheet does not change the random draws.
    model.fit(x if config.image_shape else x[sorted(x.columns)], y)
    model._rearrange(list(x.columns))
    seconds = time.perf_counter() - start
    say(f"Fitted {config.n_estimators:,} trees in {seconds:.1f} s.")
    if test is None:
        say("Its accuracy was not measured: give --test for that.")

    metrics = {
        "format_version": FORMAT_VERSION,
        "job": "forest",
        "settings": {name: str(value) if isinstance(value, Path) else value for name, value in asdict(config).items()},
        "versions": {"timm-sebow": __version__, "torch": torch.__version__},
        "rows": {"train": len(x)} | ({"test": len(test[0])} if test else {}),
        "class_names": model.classes_.tolist(),
        "seconds": seconds,
        "final": _measure(model, *test) if test else None,
    }
    with atomic(output) as partial:
        model.set_params(verbose=False).save(partial / FILE_NAME)
        write_json(partial / "metrics.json", metrics)
    say(f"Apply it with: sebow predict {output} TABLE")


def _training_rows(config: ForestConfig) -> tuple[pd.DataFrame, np.ndarray]:
    table = Table.read(config.data, config, [config.target])
    labels = table.labels(config.target)
    left_out = {table.column(name).name for name in (config.target, *(config.ignore or ()))}
    names = [name for name in table.names if name not in left_out]
    if not names:
        raise InputError(f"{table.path} has no column to learn from besides {config.target!r}.")
    counters = [] if config.image_shape else [name for name in names if table.numbers_rows(name)]
    if counters and counters != names:
        warn(f"Left out {' and '.join(map(repr, counters))}, which numbers the rows and says nothing of new ones.")
        names = [name for name in names if name not in counters]
    rows = table.numbers(names)
    classes = len(set(labels))
    for doubt in (*table.notes, *table.doubts(labels, rows)):
        warn(doubt)
    if classes < 2 or classes > max(20, len(labels) / 2):
        raise InputError(
            f"The {len(labels):,} rows of {table.path} have {classes:,} different value(s) of {config.target!r}, and "
            "a --target needs two or more classes, with several rows each."
        )
    return rows, labels


def _test_rows(
    config: ForestConfig, path: Path, names: list[str], known: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    table = Table.read(path, config, [config.target, *names])
    for note in table.notes:
        warn(note)
    labels = table.labels(config.target)
    rows = table.numbers(names)
    unknown = sorted(set(labels) - set(known))
    if len(unknown) == len(set(labels)):
        raise InputError(f"No label of {path} occurs in {config.data}: spell {reprlib.repr(unknown)} alike in both.")
    if unknown:
        say(f"The labels {reprlib.repr(unknown)} occur only in {path}, so their rows count as errors.")
    return rows, labels


def _measure(model: BackpropForestClassifier, x: pd.DataFrame, labels: np.ndarray) -> dict[str, object]:
    """The loss is over the rows whose class the model knows, and a class with no rows has no accuracy."""
    probabilities = model.predict_proba(x)
    truth = pd.Index(model.classes_).get_indexer(labels)
    best = probabilities.argmax(1)
    accuracy = float((best == truth).mean())
    loss = float(-np.log(probabilities[np.arange(len(x)), truth])[truth >= 0].mean())
    say(f"On {len(x):,} test rows: accuracy {accuracy:.2%}, error {1 - accuracy:.2%}, log loss {loss:.4f}.")
    recall = recall_score(truth, best, labels=range(len(model.classes_)), average=None, zero_division=np.nan)
    per_class = [None if np.isnan(share) else share for share in recall.tolist()]
    return {"split": "test", "rows": len(x), "accuracy": accuracy, "loss": loss, "per_class_accuracy": per_class}


def is_forest(path: Path) -> bool:
    """Whether `path` is meant as a table forest. An image model is a folder without that file, or a name."""
    path = path.expanduser()
    return path.is_file() or (path / FILE_NAME).is_file()


def table_rows(config: PredictConfig, skip: Callable[[Exception], None]) -> Iterator[dict[str, object]]:
    """Of several tables, one that cannot be used goes to `skip`."""
    model = Path(config.model)
    paths = list(map(Path, config.each_image()))
    if len(paths) == 1:
        yield from predict_table(model, paths[0], config)
        return
    for path in paths:
        try:
            yield from ({"file": str(path)} | row for row in predict_table(model, path, config))
        except (InputError, OSError) as error:
            skip(error)


def predict_table(path: Path, table: Path, format: TableFormat) -> list[dict[str, object]]:
    """Columns are found by name, and others are ignored. A forest that was fitted without names takes all, in order."""
    model = BackpropForestClassifier.load(path.expanduser())
    cells = Table.read(table, format, list(getattr(model, "feature_names_in_", ())))
    if hasattr(model, "feature_names_in_"):
        rows = cells.numbers(list(model.feature_names_in_))
    elif len(cells.names) == model.n_features_in_:
        rows = cells.numbers(cells.names).to_numpy()
    else:
        raise InputError(
            f"The forest takes {model.n_features_in_:,} unnamed columns, and {table} has {len(cells.names):,}."
        )
    probabilities = model.predict_proba(rows)
    labels = model.classes_[probabilities.argmax(1)].tolist()
    confidences = probabilities.max(1).tolist()
    return [
        {"row": row, "label": label, "confidence": confidence}
        for row, label, confidence in zip(cells.cells.index, labels, confidences, strict=True)
    ]
