import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_digits, load_iris, make_moons
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

from timm_sebow import BackpropForestClassifier
from timm_sebow.errors import InputError
from timm_sebow.forests.tables.scaling import Scaling

FIXTURE = Path(__file__).parents[1] / "fixtures" / "forest1"


def small(**params):
    return BackpropForestClassifier(**{"n_estimators": 4, "epochs": 40, "random_state": 0} | params)


@pytest.fixture(scope="module")
def iris():
    data = load_iris(as_frame=True)
    return data.data, pd.Series(data.target_names[data.target])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks():
    results = check_estimator(BackpropForestClassifier(3, epochs=30))
    assert sum(result["status"] == "passed" for result in results) > 40


def test_it_beats_a_random_forest_on_50_rows_of_two_gaussians():
    random = np.random.default_rng(1)
    y = np.arange(1050) % 2
    x = random.normal(size=(1050, 50)) + (2 * y[:, None] - 1) * 1.645 / 50**0.5
    ours, theirs = (
        make(random_state=0).fit(x[:50], y[:50]).score(x[50:], y[50:])
        for make in (BackpropForestClassifier, RandomForestClassifier)
    )
    assert ours > theirs + 0.03


def test_units_outliers_and_gaps_do_not_matter():
    x, y = make_moons(600, noise=0.1, random_state=0)
    plain = small(epochs=100).fit(x, y)
    assert plain.score(x, y) > 0.97
    odd = x * [1e-9, 1e6] + [0, 1e12]
    np.testing.assert_allclose(small(epochs=100).fit(odd, y).predict_proba(odd), plain.predict_proba(x), atol=0.02)

    messy = np.column_stack([x, np.full(600, 0.1), np.full(600, np.nan)])
    messy[0, 0], messy[1:5, 1] = 1e30, np.nan
    model = small(epochs=100).fit(messy, y)
    assert model.score(messy, y) > 0.96
    np.testing.assert_array_equal(model.predict_proba(messy + np.array([0, 0, 5, 0])), model.predict_proba(messy))


def test_a_value_too_rare_for_the_sample_still_counts(monkeypatch):
    monkeypatch.setattr("timm_sebow.forests.tables.scaling.SAMPLE_CELLS", 1)
    table = np.zeros((100_000, 2), bool)
    table[7, 0] = True
    scaling = Scaling.fit(table, False, np.random.default_rng(0))
    assert scaling(np.ones((1, 2))).tolist() == [[8, 0]]


def test_patches_sparse_splits_and_the_depth_limit():
    x, y = load_digits(return_X_y=True)
    model = small(image_shape=(8, 8), tree_features=36, max_features=0.5, max_depth=4, max_leaf_nodes=100).fit(
        x[::2], y[::2]
    )
    assert model.score(x[1::2], y[1::2]) > 0.85
    assert model._forest.weight.shape == (4, 15, 36) and model._forest.rounds == [1, 2, 4, 8]
    assert (model._forest.weight.count_nonzero(2) == 18).all()


def test_images_are_recognised_a_pixel_away_from_where_they_were_seen():
    def bars(offset):
        images = np.zeros((2, 12, 12))
        images[0, :, 3 + offset] = images[1, :, 8 + offset] = 1
        return images.reshape(2, -1)

    x = np.tile(bars(0), (100, 1)) + np.random.default_rng(0).normal(0, 0.05, (200, 144))
    model = small(image_shape=(12, 12)).fit(x, np.arange(200) % 2)
    assert min(model.predict_proba(bars(offset)).diagonal().min() for offset in (-1, 1)) > 0.9


def test_it_works_in_a_pipeline_under_a_search(iris):
    grid = {"backpropforestclassifier__max_depth": np.array([1, 3])}
    search = GridSearchCV(make_pipeline(PolynomialFeatures(), small()), grid, cv=2, error_score="raise").fit(*iris)
    assert search.best_score_ > 0.9 and set(search.predict(iris[0])) == set(iris[1])


def test_the_seed_alone_decides_and_torchs_generator_is_left_alone(iris):
    state = torch.get_rng_state()
    first, again, other = (small(random_state=seed).fit(*iris).predict_proba(iris[0]) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_table_is_never_copied(monkeypatch):
    monkeypatch.setattr("timm_sebow.forests.tables.scaling.SAMPLE_CELLS", 1)
    monkeypatch.setattr("timm_sebow.forests.tables.fitting.GROUP_VALUES", 100_000)
    x = np.random.default_rng(0).standard_normal((40_000, 100), dtype=np.float32)
    tracemalloc.start()
    small(n_estimators=1, max_leaf_nodes=2, epochs=1, batch_size=1000).fit(x, x[:, 0] > 0).predict(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize(
    "params",
    [
        {"n_estimators": 0},
        {"max_depth": 0},
        {"max_leaf_nodes": 1},
        {"max_features": 5},
        {"max_features": "auto"},
        {"tree_features": 1.5},
        {"image_shape": (3, 3)},
        {"image_shape": 4},
        {"learning_rate": float("nan")},
    ],
)
def test_a_bad_parameter_is_named(iris, params):
    with pytest.raises(InputError, match=next(iter(params))):
        small(**params).fit(*iris)


def test_too_large_a_forest_is_refused(iris):
    with pytest.raises(InputError, match="the limit is"):
        small(n_estimators=10_000, max_leaf_nodes=2**15).fit(*iris)


@pytest.mark.parametrize("labels", [["007", "NA", "é"], [3, 10, 2], [True, False, True]])
def test_saving_keeps_everything_and_replaces_nothing(iris, tmp_path, labels):
    x, path = iris[0], tmp_path / "forest.safetensors"
    model = small(image_shape=(2, 2), max_depth=np.int64(3)).fit(x, np.repeat(labels, 50))
    model.save(path)
    loaded = BackpropForestClassifier.load(path)
    assert loaded.get_params() == model.get_params() and loaded.predict(x).tolist() == model.predict(x).tolist()
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(x.iloc[:, ::-1])
    with pytest.raises(InputError, match="exists already"):
        model.save(path)


def test_format_1_still_gives_its_outputs(iris):
    model = BackpropForestClassifier.load(FIXTURE / "table")
    recorded = load_file(FIXTURE / "table-outputs.safetensors")["probabilities"]
    np.testing.assert_allclose(model.predict_proba(iris[0].iloc[::10]), recorded, atol=1e-5)
    assert model.score(*iris) > 0.9


@pytest.mark.parametrize(
    ("header", "tensors", "message"),
    [
        ({"format_version": 2}, {}, "upgrade"),
        ({"rounds": [10**12]}, {}, "damaged"),
        ({"rounds": [7]}, {}, "damaged"),
        ({"classes": ["a"]}, {}, "damaged"),
        ({"feature_names": ["a"]}, {}, "damaged"),
        ({}, {"features": torch.full((3, 3), 4)}, "damaged"),
        ({}, {"bias": torch.full((3, 7), torch.nan)}, "damaged"),
        ({}, {"scale": torch.zeros(4)}, "damaged"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, header, tensors, message):
    source = FIXTURE / "table" / "forest.safetensors"
    with safe_open(source, "pt") as file:
        metadata = {key: json.dumps(json.loads(text) | header) for key, text in file.metadata().items()}
    save_file(load_file(source) | tensors, tmp_path / "forest.safetensors", metadata)
    with pytest.raises(InputError, match=message):
        BackpropForestClassifier.load(tmp_path)
