"""Back-propagation forests for tables, as a scikit-learn classifier."""

import math
import numbers
import os
import reprlib
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Generator, Tensor

from ...errors import InputError, check_int
from ...progress import progress_bar
from ..subsets import random_columns, random_patches, shifted_columns
from .fitting import Schedule, fit_forest, predict_forest
from .growth import plan_rounds
from .scaling import Scaling
from .storage import read_forest, write_forest

MAX_LEAVES = 2**15
MAX_VALUES = 500_000_000


class BackpropForestClassifier(ClassifierMixin, BaseEstimator):
    """A forest of soft, oblique trees, whose splits learn by back-propagation and whose leaves by a closed-form update.

    It scales its own inputs, and takes a missing value for its column's mean. None lets the data's size choose.

    Parameters
    ----------
    n_estimators : int, default=50
        The number of trees.
    max_depth : int or None
        The most splits on any path. With ``max_leaf_nodes=2**max_depth``, the trees are complete.
    max_leaf_nodes : int or None
        The leaves that each tree grows to. Default: one per 16 rows or two per class, and at most 1,024.
    max_features : int, float, "sqrt", "log2" or None
        How many of its tree's features each split sees, or what share of them. Default: all.
    tree_features : int, float, "sqrt", "log2" or None
        How many of the features each tree reads, or what share of them. Default: all, up to 256. With `image_shape`,
        it is about the size of the patches, and by default they have four fifths of each side, up to 512 values.
    image_shape : (height, width), (height, width, channels) or None
        Says that rows are flattened images, so that each tree reads one patch. If both sides have 12 pixels or more,
        training also moves the images by a pixel.
    epochs : int or None
        Passes over the data. Default: 30, but at least 200 steps and at most a million rows.
    batch_size : int, default=256
        Rows per step.
    learning_rate : float or None
        Adam's initial rate. Default: 2 over the features per split, at most 0.15, and less under 500 rows.
    random_state : int, RandomState or None
        Fixes everything that is random.
    verbose : bool, default=False
        Whether to draw a progress bar on a terminal.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As for any scikit-learn classifier.
    """

    feature_names_in_: np.ndarray

    def __init__(
        self,
        n_estimators: int = 50,
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        max_features: int | float | str | None = None,
        tree_features: int | float | str | None = None,
        image_shape: tuple[int, ...] | None = None,
        epochs: int | None = None,
        batch_size: int = 256,
        learning_rate: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.max_features = max_features
        self.tree_features = tree_features
        self.image_shape = image_shape
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_forest")

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """
        Args:
            X: [rows, features]: numbers, with NaN where one is missing. A DataFrame's column names are kept.
            y: [rows]: labels of any kind.
        """
        self.__dict__.pop("_forest", None)  # A fit that fails must not leave old trees under new column names.
        table, targets = validate_data(self, X, y, ensure_all_finite="allow-nan")
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        generator = Generator().manual_seed(seed)

        features = self._features(table.shape[1], generator)
        schedule = self._schedule(len(table), features.shape[1])
        values = len(features) * (sum(schedule.rounds) + 1) * (features.shape[1] + len(self.classes_))
        if values > MAX_VALUES:
            raise InputError(
                f"With {len(self.classes_):,} classes and {features.shape[1]:,} features a tree, this forest would "
                f"hold {values:,} values, and the limit is {MAX_VALUES:,}: use fewer trees or fewer leaves."
            )
        self._scaling = Scaling.fit(table, self.image_shape is not None, np.random.default_rng(seed))
        with progress_bar("trees", len(features), bool(self.verbose)) as bar:
            self._forest = fit_forest(table, labels, self._scaling, features, schedule, generator, bar.update)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """[rows, classes], in the order of `classes_`: the mean of the trees' distributions."""
        check_is_fitted(self)
        table = validate_data(self, X, reset=False, ensure_all_finite="allow-nan")
        return predict_forest(self._forest, table, self._scaling)

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one new safetensors file. It holds no pickle, and an existing file is never replaced."""
        check_is_fitted(self)
        write_forest(Path(path), self)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `save`, or the folder that `sebow forest` wrote."""
        self = cls()
        read_forest(Path(path), self)
        return self

    def _rearrange(self, names: list[str]) -> None:
        """From now on take the same columns in this order."""
        place = {name: index for index, name in enumerate(names)}
        moves = np.array([place[name] for name in self.feature_names_in_])
        self._forest.features = torch.from_numpy(moves)[self._forest.features]
        self._scaling = Scaling(self._scaling.center[moves.argsort()], self._scaling.scale[moves.argsort()])
        self.feature_names_in_ = np.array(names, dtype=object)

    def _features(self, columns: int, generator: Generator) -> Tensor:
        """[trees, F]: the columns that each tree reads."""
        trees = _whole("n_estimators", self.n_estimators, 1, 10_000)
        least = self.max_features if isinstance(self.max_features, numbers.Integral) else 0
        if self.image_shape is None:
            count = _count("tree_features", self.tree_features, columns) or min(columns, max(256, int(least)))
            return random_columns(trees, columns, count, generator)
        listed = isinstance(self.image_shape, list | tuple) and len(self.image_shape) in (2, 3)
        shape = [_whole("Each side in image_shape", side, 1, 2**31) for side in self.image_shape] if listed else []
        if not listed or math.prod(shape) != columns:
            raise InputError(
                "image_shape must be a height, a width and perhaps a number of channels, whose product is the table's "
                f"{columns:,} features, not {reprlib.repr(self.image_shape)}."
            )
        count = _count("tree_features", self.tree_features, columns) or min(512, math.ceil(columns * 0.8**2))
        return random_patches(trees, shape, count, generator)

    def _schedule(self, rows: int, tree_features: int) -> Schedule:
        leaves = min(1024, max(2 * len(self.classes_), rows // 16))
        if self.max_leaf_nodes is not None:
            leaves = _whole("max_leaf_nodes", self.max_leaf_nodes, 2, MAX_LEAVES)
        depth = None if self.max_depth is None else _whole("max_depth", self.max_depth, 1, 1000)
        max_features = _count("max_features", self.max_features, tree_features) or tree_features
        batch_size = min(rows, _whole("batch_size", self.batch_size, 1, 65_536))
        steps = max(200, min(30 * rows, 1_000_000) // batch_size)
        if self.epochs is not None:
            steps = _whole("epochs", self.epochs, 1, 100_000) * rows // batch_size
        # Few rows cannot say just where a boundary lies, and small steps keep the splits soft.
        usual = min(0.15, 2 / max_features) * min(1, math.sqrt(rows / 500))
        rate = usual if self.learning_rate is None else self.learning_rate
        if not isinstance(rate, numbers.Real) or not 0 < rate <= 100:
            raise InputError(f"learning_rate must be above 0 and at most 100, not {reprlib.repr(rate)}.")
        return Schedule(
            rounds=plan_rounds(min(leaves, 2**depth) if depth else leaves, depth),
            max_features=max_features,
            steps=steps,
            batch_size=batch_size,
            learning_rate=float(rate),
            window=max(batch_size, min(rows / 10, steps * batch_size / 100)),
            noise=min(0.5, 2 * math.sqrt(max_features / rows)),
            views=shifted_columns(self.image_shape) if self.image_shape and min(self.image_shape[:2]) >= 12 else None,
        )


def _whole(name: str, value: object, low: int, high: int) -> int:
    """A parameter search hands out NumPy's integers."""
    return check_int(name, int(value) if isinstance(value, np.integer) else value, low, high)


def _count(name: str, value: object, total: int) -> int | None:
    """A number of features out of `total`, given in any of the ways that scikit-learn's forests take."""
    if value is None:
        return None
    if isinstance(value, numbers.Integral):
        return _whole(name, value, 1, total)
    if isinstance(value, float | np.floating) and 0 < value <= 1:
        return max(1, int(float(value) * total))
    if isinstance(value, str) and value in ("sqrt", "log2"):
        return max(1, int(getattr(math, value)(total)))
    raise InputError(f"{name} must be a count, a share up to 1.0, 'sqrt', 'log2' or None, not {reprlib.repr(value)}.")
