import functools
import gc
import logging
import os
from contextlib import contextmanager

import numpy as np
import pytest
import timm
import torch
from hypothesis import settings
from PIL import Image
from routing import spread_traffic

import timm_sebow
from timm_sebow.cli import main
from timm_sebow.runs.saved.card import write_card
from timm_sebow.runs.saved.saving import save_model
from timm_sebow.training.runtime import _fresh_state

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

# pytest gives a handler to each logger that does not propagate, and with one, torch prints every graph that it traces.
logging.getLogger("torch.__trace").propagate = True

COLOURS = [(220, 40, 40), (40, 200, 40), (40, 40, 220), (220, 220, 40)]


def pytest_collection_finish():
    """The libraries' millions of objects stay, so the garbage collector need not go through them again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    with _fresh_state():  # An Accelerator that a test makes must not outlive it.
        yield


@pytest.fixture(scope="session")
def make_classes():
    """Write a folder per class, of noisy pictures in a colour of the class's own."""

    def make(root, counts, size=(16, 16), seed=0):
        generator = np.random.default_rng(seed)
        for colour, (name, count) in zip(COLOURS, counts.items(), strict=False):
            (root / name).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                pixels = np.clip(colour + generator.normal(0, 25, (*size, 3)), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / name / f"{index}.png")
        return root

    return make


@pytest.fixture(scope="session")
def colours(make_classes, tmp_path_factory):
    return make_classes(tmp_path_factory.mktemp("data") / "colours", {"red": 40, "green": 30, "blue": 40})


@pytest.fixture(scope="session")
def varied_images():
    generator = torch.Generator().manual_seed(0)
    return 2 * torch.randn(64, 3, 1, 1, generator=generator) + torch.randn(64, 3, 16, 16, generator=generator)


@pytest.fixture(scope="session")
def branching(varied_images, tmp_path_factory):
    """A saved, untrained tree with an exit and two leaves, all of which `varied_images` reach, and awkward names."""
    torch.manual_seed(0)
    shape = {"topology": [[0], [0, 0]], "exits": [[0, 0]], "class_traffic": [[9, 1, 0], [1, 9, 0], [0, 0, 20]]}
    tree = timm.create_model("sebow_tree", width=8, num_classes=3, img_size=16, **shape).eval()
    spread_traffic(tree, varied_images)
    names = ["=SUM(A1)", "<script>window.ran=1</script>", "chat é\x1b[31m"]
    folder = tmp_path_factory.mktemp("branching") / "tree"
    save_model(tree, folder, names, {"crop_pct": 1.0}, write_card(tree, names))
    return folder


@pytest.fixture
def tree(branching):
    return timm.create_model(f"local-dir:{branching}", pretrained=True, inference="single_path").eval()


@pytest.fixture
def sebow(capsys):
    """Run a command in this process, and return what it printed."""

    def run(*args):
        main([str(arg) for arg in args])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refused(sebow, capsys):
    """Run a command that must fail with one line, and return the line."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            sebow(*args)
        assert stop.value.code == 1
        errors = capsys.readouterr().err
        assert "Traceback" not in errors
        line = errors.strip().splitlines()[-1]
        assert line.startswith("error: ")
        return line

    return run


@pytest.fixture(scope="session")
def random_mothers():
    """Within this context, timm's toy models have seeded random weights in place of those on the Hub."""

    @functools.cache
    def weights(name):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return timm.create_model(name.removeprefix("timm/")).state_dict()

    @contextmanager
    def context():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda name, **_: dict(weights(name)))
            yield

    return context


@pytest.fixture
def mothers(random_mothers):
    with random_mothers():
        yield


@pytest.fixture(scope="session")
def shades(tmp_path_factory):
    """Six classes in three like pairs. The blues differ mostly in stripes that are too fine for a small look."""
    root, generator = tmp_path_factory.mktemp("data") / "shades", np.random.default_rng(0)
    for split, count in (("train", 20), ("test", 6)):
        for colour, name in zip(COLOURS, ("red", "green", "blue"), strict=False):
            for shade, title in ((1.0, "light"), (0.8, "dark")):
                (folder := root / split / f"{title} {name}").mkdir(parents=True)
                for index in range(count):
                    mean = np.array(colour) * (shade + generator.normal(0, 0.03))
                    if name == "blue":
                        mean = np.array(colour) * (0.8 + generator.normal(0, 0.03))
                        mean = mean + (title == "dark") * np.resize([12, -12], (48, 1))
                    pixels = np.clip(mean + generator.normal(0, 25, (40, 48, 3)), 0, 255).astype(np.uint8)
                    Image.fromarray(pixels).save(folder / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def fitted(shades, random_mothers, tmp_path_factory):
    """A run of `fit`, whose tree has both looks: the first is not good enough, and the second is too costly."""
    looks = ["test_resnet.r160_in1k@32", "test_vit.r160_in1k@128"]
    output = tmp_path_factory.mktemp("fitted") / "run"
    with random_mothers():
        return timm_sebow.fit(shades, looks=looks, threshold=0.9, max_macs=20e6, tune=False, output=output)
