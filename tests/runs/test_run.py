import json
import shutil

import pytest
import timm
import torch
from filelock import FileLock
from PIL import Image

from timm_sebow.data import batches

TINY = ["--width", 8, "--epochs", 3, "--batch-size", 16, "--precision", "fp32"]


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def load(folder, **kwargs):
    return timm.create_model(f"local-dir:{folder / 'tree'}", pretrained=True, **kwargs).eval()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


@torch.no_grad()
def accuracy(model, folder):
    """As a user would measure it, with timm's transform and the model's own class names."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    paths = sorted(folder.glob("*/*.png"))
    predictions = model(torch.stack([transform(Image.open(path)) for path in paths])).argmax(1)
    names = model.pretrained_cfg["label_names"]
    return sum(names[index] == path.parent.name for index, path in zip(predictions, paths, strict=True)) / len(paths)


def test_a_search_on_the_digits_leaves_a_good_tree_and_its_record(sebow, tmp_path):
    printed = sebow(
        "search", "--output", tmp_path, "--width", 16, "--epochs", 4, "--search-epochs", 1, "--log-with", "tensorboard"
    )
    for expected in ("--img-size 16", "--flip no", "Selection:", "traffic", "left"):
        assert expected in printed
    record = metrics(tmp_path)
    tree = load(tmp_path)
    final = record["final"]
    assert record["images"]["train"] + record["images"]["validation"] == 1438
    assert (final["split"], len(record["curves"])) == ("test", 5)
    assert final["accuracy_single_path"] > 0.9
    assert tree.topology.parents == record["selection"]["topology"]
    assert final["params"] == sum(parameter.numel() for parameter in tree.parameters())
    assert sum(final["leaf_traffic"]) == pytest.approx(1)
    assert sorted(path.name for path in (tmp_path / "tree").iterdir()) == [
        "README.md",
        "config.json",
        "model.safetensors",
        "tree.svg",
    ]
    assert sum(map(sum, tree.class_traffic)) == record["images"]["validation"]
    page = (tmp_path / "report.html").read_text()
    for heading in ("Leaves", "Where each class goes", "went in the supernet", "wiring settled", "Training"):
        assert heading in page
    assert timm.create_model(f"local-dir:{tmp_path / 'supernet'}", pretrained=True).counts == [1, 2, 4, 8]
    assert any(b"search/traffic/leaf_7" in events.read_bytes() for events in (tmp_path / "logs").rglob("events*"))

    sebow("evaluate", tmp_path / "tree", "--output", tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())["final"]
    assert again == final | {"loss": pytest.approx(final["loss"], abs=1e-4)}


@pytest.mark.parametrize(
    "flags",
    [
        ["search", "--search-epochs", 1, "--mother", "resnet18", "--learners", 1, 2, 2, "--max-params", "0.02M"],
        ["search", "--search-epochs", 1, "--recipe", "paper"],
        ["train", "--topology", "[[0,0],[0,0]]", "--exits", "[[0,0]]", "--img-size", 24],
    ],
)
def test_the_reported_figures_are_those_of_the_loaded_tree(sebow, make_classes, colours, tmp_path, flags):
    shutil.copytree(colours, tmp_path / "data" / "train")
    test = make_classes(tmp_path / "data" / "test", {"red": 9, "blue": 9, "green": 9}, size=(20, 30))
    make_classes(test, {"red": 6, "green": 6, "blue": 6}, seed=1)  # The rest of two classes keep the other's colour.
    sebow(*flags, *TINY, "--data", tmp_path / "data", "--output", tmp_path / "run")
    final = metrics(tmp_path / "run")["final"]
    for inference in ("multi_path", "single_path"):
        assert accuracy(load(tmp_path / "run", inference=inference), test) == pytest.approx(
            final[f"accuracy_{inference}"]
        )
    assert "--max-params" not in flags or final["params"] <= 20_000


def test_the_fast_recipe_keeps_no_more_leaves_than_classes(sebow, colours, tmp_path):
    printed = sebow("search", *TINY, "--search-epochs", 1, "--lr", 1e-5, "--data", colours, "--output", tmp_path)
    assert "more leaves than classes" in printed
    assert len(load(tmp_path).topology.solvers) == 3


def test_a_large_set_is_streamed(sebow, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MEMORY_LIMIT", 0)
    monkeypatch.delattr(batches.ImageSet, "load")
    sebow("train", *TINY, "--epochs", 6, "--data", colours, "--output", tmp_path, "--workers", 1)
    assert accuracy(load(tmp_path), colours) > 0.9


def test_any_timm_model_trains_as_a_baseline(sebow, colours, tmp_path):
    sebow(
        "train", "--model", "test_resnet", "--epochs", 10, "--batch-size", 16, "--data", colours, "--output", tmp_path
    )
    final = metrics(tmp_path)["final"]
    assert (final["split"], final["leaf_traffic"]) == ("validation", [1.0])
    assert final["macs_single_path"] == final["macs_multi_path"] > 0
    assert accuracy(load(tmp_path), colours) > 0.9


def test_fine_tuning_starts_from_the_tree_and_takes_the_new_classes(sebow, make_classes, colours, tmp_path):
    sebow("train", *TINY, "--epochs", 1, "--data", colours, "--output", tmp_path / "first")
    other = make_classes(tmp_path / "other", {"warm": 10, "cool": 10})
    sebow(
        "train",
        "--init",
        tmp_path / "first" / "tree",
        "--data",
        other,
        "--output",
        tmp_path / "second",
        "--epochs",
        1,
        "--lr",
        1e-4,
    )
    first = load(tmp_path / "first")
    second = load(tmp_path / "second")
    assert (second.pretrained_cfg["label_names"], second.topology) == (["cool", "warm"], first.topology)
    torch.testing.assert_close(second.learners[1][0][0].weight, first.learners[1][0][0].weight, atol=1e-3, rtol=0)


def test_evaluate_matches_classes_by_name(sebow, refused, colours, tmp_path):
    sebow("train", *TINY, "--epochs", 6, "--data", colours, "--output", tmp_path / "run")
    shutil.copytree(colours / "red", tmp_path / "some" / "Red")
    sebow("evaluate", tmp_path / "run", "--data", tmp_path / "some", "--output", tmp_path / "figures.json")
    final = json.loads((tmp_path / "figures.json").read_text())["final"]
    assert (final["split"], final["images"], final["per_class_accuracy"][:2]) == ("all", 4, [None, None])
    assert final["copies_left_out"] == 36
    assert final["accuracy_multi_path"] > 0.9
    shutil.copytree(colours / "red", tmp_path / "some" / "pink")
    assert "'pink'" in refused("evaluate", tmp_path / "run", "--data", tmp_path / "some")


def test_a_finished_run_is_never_changed(sebow, refused, colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    run = tmp_path / "run"
    command = ["train", *TINY, "--topology", "[[0]]", "--data", data, "--output", run]
    sebow(*command)
    before = snapshot(run)

    assert "finished already" in sebow(*command, "--mother", "vgg13", "--data", colours)
    assert "--epochs was 3 and is now 4" in refused(*command, "--epochs", 4)
    assert "--seed was 0 and is now 1" in refused(*command, "--seed", 1)
    assert "sebow train" in refused("search", *TINY, "--learners", 1, 2, "--data", data, "--output", run)
    shutil.copy(data / "red" / "0.png", data / "red" / "1.png")
    assert "--data" in refused(*command)
    assert snapshot(run) == before

    shutil.rmtree(run / "checkpoints")
    assert "--data" in refused(*command)
    assert "finished already" in sebow(*command, "--data", colours)
    assert snapshot(run).items() <= before.items()


def test_a_folder_in_use_is_refused(refused, colours, tmp_path):
    with FileLock(tmp_path / "checkpoints" / "lock"):
        assert "Another run" in refused("train", *TINY, "--data", colours, "--output", tmp_path)


def test_a_nan_loss_stops_the_run(refused, colours, tmp_path):
    assert "NaN" in refused("train", *TINY, "--recipe", "paper", "--lr", 1e30, "--data", colours, "--output", tmp_path)
    assert not (tmp_path / "tree").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["search", "--mother", "vit_tiny_patch16_224", "--learner", "plain"], "no plain learners"),
        (["search", "--data", "./no/such/folder"], "not a folder"),
        (["search", "--epochs", 0], "--epochs"),
        (["search", "--lr", "nan"], "--lr"),
        (["search", "--width", 8, 8, "--search-width", 8, 8, 8], "width"),
        (["search", "--max-params", 100], "Even a chain"),
        (["search", "--max-params", "lots"], "such as 1400000"),
        (["search", "--log-with", "nowhere"], "nowhere"),
        (["train", "--topology", "[[0],[1]]"], "parent of node 0 in section 2"),
        (["train", "--topology", "{1,1,1,3}"], "--topology"),
        (["train", "--model", "resnet18", "--width", 8], "cannot go with --width"),
        (["train", "--model", "no_such_net"], "not a registered"),
        (["train", "--model", "inception_v3"], "--img-size"),
        (["train", "--init", "/no/such/tree"], "no folder"),
        (["evaluate", "sebow_tree"], "No pretrained weights"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(refused, colours, tmp_path, flags, message):
    assert message in refused(flags[0], "--data", colours, "--output", tmp_path / "run", *flags[1:])
    assert not (tmp_path / "run").exists()
