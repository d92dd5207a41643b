import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

import timm_sebow
from timm_sebow.looks import probing
from timm_sebow.looks.candidates import Candidate
from timm_sebow.looks.pool import Pool

LOOKS = ["test_resnet.r160_in1k@32", "test_vit.r160_in1k@128"]
FLOWERS = Path(__file__).parents[3] / "shared" / "data" / "flowers"


@pytest.fixture
def looked(monkeypatch):
    """The sizes of the batches that any look is shown from now on."""
    sizes, features = [], Candidate.features

    def counting(self, pixels, accelerator):
        sizes.append(len(pixels) * bool(pixels.any()))  # A blank image is for timing.
        return features(self, pixels, accelerator)

    monkeypatch.setattr(Candidate, "features", counting)
    return sizes


def test_a_run_has_its_files_its_figures_and_its_credits(fitted, shades):
    metrics, card = fitted.metrics, (fitted.folder / "tree" / "README.md").read_text()
    assert metrics == json.loads((fitted.folder / "metrics.json").read_text())
    assert (metrics["final"]["split"], metrics["cross_validation"]["images"]) == ("test", 120)
    assert metrics["final"]["accuracy_single_path"] > 0.75
    assert metrics["looks"]["chosen"]["accuracy"] == pytest.approx(
        metrics["cross_validation"]["balanced_accuracy"], abs=1e-4
    )
    assert timm_sebow.evaluate(fitted.folder, shades) == metrics["final"] | {
        "loss": pytest.approx(metrics["final"]["loss"], abs=1e-4)
    }
    assert all(f"`{look.partition('@')[0]}` (licence: apache-2.0)" in card for look in LOOKS)
    assert all(f"{look} alone" in str(fitted) for look in LOOKS) and fitted._repr_html_().count("<img") == 2
    assert sorted(path.name for path in (fitted.folder / "tree").iterdir()) == [
        "README.md",
        "config.json",
        "model.safetensors",
        "tree.svg",
    ]
    size = (fitted.folder / "tree" / "model.safetensors").stat().st_size
    assert 0.9 < size / 1e6 / metrics["looks"]["chosen"]["megabytes"] <= 1
    names, groups = metrics["class_names"], fitted.model.hierarchy
    assert {"dark red", "light red"} in [{names[label] for label in each} for each in groups.members]


def test_the_default_looks_make_a_tree_and_the_run_records_its_policy(sebow, mothers, make_classes, tmp_path):
    data = make_classes(tmp_path / "data", {"red": 3, "green": 3})
    sebow("fit", "--data", data, "--output", tmp_path / "run")
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    tried = [probe["looks"][0] for probe in metrics["looks"]["probes"]]
    assert tried + metrics["looks"]["untried"] == metrics["policy"]["looks"] == metrics["settings"]["looks"]
    assert len(tried) >= 3 and "dinov2" in tried[-1]
    assert (
        timm_sebow.evaluate(tmp_path / "run", make_classes(tmp_path / "new", {"red": 1, "green": 1}, seed=1))["images"]
        == 2
    )


@pytest.mark.parametrize("most", [1200, 240], ids=["all", "a sample"])
def test_the_learning_curve_steps_down_as_far_as_the_final_tree_stands_above_the_folds(most, monkeypatch):
    monkeypatch.setattr(probing, "MOST_IMAGES", most)
    pool = Pool(torch.arange(1200) % 2, torch.ones(1200, dtype=torch.bool), torch.arange(1200), 2)
    cv = probing.CrossValidation.of(pool, seed=0)
    fold, thinned = (len(each.folds.training_rows(0)) for each in (cv, cv.thinned()))
    assert thinned / fold == pytest.approx(fold / 1200, abs=0.03)


def test_the_dial_works_on_the_commands(fitted, shades, sebow, refused, branching):
    cheap, dear = (timm_sebow.evaluate(fitted.model, shades, threshold=each) for each in (0, 1))
    assert (cheap["leaf_traffic"], dear["leaf_traffic"], fitted.model.threshold) == ([1, 0], [0, 1], 0.9)
    printed = sebow("predict", fitted.folder, shades / "test", "--threshold", 1, "--format", "csv")
    rows = list(csv.DictReader(printed.splitlines()))
    assert list(rows[0]) == ["file", "label", "confidence", "route", "group", "unknown"]
    assert {row["route"] for row in rows} == {" > ".join(LOOKS)}
    assert "Only a look tree" in refused("predict", branching, shades / "test", "--threshold", 1)


def test_five_images_a_class_are_cross_validated_and_one_look_may_be_enough(sebow, mothers, make_classes, tmp_path):
    data = make_classes(tmp_path / "data", {"red": 5, "green": 5, "blue": 100})
    printed = sebow("fit", "--data", data, "--looks", *LOOKS, "--output", tmp_path / "run")
    assert all(
        each in printed
        for each in ("One look is enough", "Expect a balanced accuracy of", "110 images (cross-validation)", "unequal")
    )
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["final"]["per_class_accuracy"] == [1, 1, 1]


def test_a_killed_fit_resumes_and_a_refit_looks_only_at_new_images(
    mothers, looked, shades, make_classes, tmp_path, monkeypatch
):
    data = shutil.copytree(shades / "train", tmp_path / "data")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        counting = Candidate.features
        patch.setattr(Candidate, "features", lambda *call: 1 / (sum(looked) < 120 + 64) and counting(*call))
        timm_sebow.fit(data, looks=LOOKS, tune=False, output=tmp_path / "first")
    first = timm_sebow.fit(data, looks=LOOKS, tune=False, output=tmp_path / "first")
    assert sum(looked) == 2 * 120

    make_classes(data, {"striped": 7}, seed=1)
    (data / "dark red" / "0.png").rename(data / "light red" / "moved.png")
    with pytest.raises(ValueError, match="--reuse"):
        timm_sebow.fit(data, looks=LOOKS, tune=False, output=first.folder)
    second = timm_sebow.fit(data, looks=LOOKS, tune=False, reuse=first.folder, output=tmp_path / "second")
    assert sum(looked) == 2 * 127 and second.model.num_classes == 7
    budget = second.metrics["looks"]["probes"][0]["macs"]
    third = timm_sebow.fit(data, looks=LOOKS, tune=False, reuse=second.folder, max_macs=budget)
    assert third.metrics["final"]["macs_single_path"] == budget
    assert sum(looked) == 2 * 127


def test_the_file_keeps_its_cap(fitted, mothers, shades, tmp_path):
    cap = 1.01 * fitted.metrics["looks"]["probes"][0]["megabytes"]
    timm_sebow.fit(
        shades, looks=LOOKS, tune=False, max_macs=12e6, reuse=fitted.folder, max_megabytes=cap, output=tmp_path
    )
    assert (tmp_path / "tree" / "model.safetensors").stat().st_size <= cap * 1e6


def test_groups_come_from_yaml_or_from_folders(mothers, make_classes, tmp_path):
    data = make_classes(tmp_path / "data", {"warm/no": 5, "cool/007": 5, "cool/deep/café": 5, "plain": 5})
    nested = timm_sebow.fit(data, looks=LOOKS[0], hierarchy="folders")
    assert nested.metrics["class_names"] == ["007", "café", "plain", "no"]
    assert timm_sebow.evaluate(nested.model, data)["accuracy_single_path"] == 1

    flat = make_classes(tmp_path / "flat", {"no": 5, "007": 5, "café": 5, "plain": 5})
    (tmp_path / "groups.yaml").write_bytes("\ufeffcool:\r\n- 007\r\n- deep: [Cafe\u0301]\r\nwarm: [no]\r\n".encode())
    for result in (nested, timm_sebow.fit(flat, looks=LOOKS[0], hierarchy=tmp_path / "groups.yaml")):
        groups, names = result.model.hierarchy, result.metrics["class_names"]
        assert [groups.title(node, names) for node in groups.path(names.index("café"))] == [
            "all classes",
            "cool",
            "deep",
            "café",
        ]


@pytest.mark.parametrize(
    ("flags", "groups", "message"),
    [
        (["--looks", "test_resnet@big"], "", "name@size"),
        (["--looks", "no_such_net@64"], "", "not a registered"),
        (["--looks", "resnet200@64"], "", "no weights"),
        (["--max-macs", 10], "", "raise it"),
        (["--max-megabytes", 0.001], "", "raise it"),
        (["--recall", "pink=0.9"], "", "no class and no named group"),
        (["--recall", "red=95"], "", "between 0 and 1"),
        (["--recall", "red+green+blue=0.9"], "", "every class"),
        (["--threshold", 2], "", "less than or equal to 1"),
        (["--reuse", "nowhere"], "", "earlier fit"),
        (["--hierarchy", "folders"], "", "group folders"),
        (["--hierarchy", "groups.yaml"], "a: [red, pink]", "'pink'"),
        (["--hierarchy", "groups.yaml"], "a: [red]\nb: [red]", "twice"),
        (["--hierarchy", "groups.yaml"], "a: [red]\na: [blue]", "twice"),
        (["--hierarchy", "groups.yaml"], "a: [red", "not YAML"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(
    refused, mothers, colours, tmp_path, monkeypatch, flags, groups, message
):
    monkeypatch.chdir(tmp_path)
    Path("groups.yaml").write_text(groups)
    assert message in refused("fit", "--data", colours, "--looks", *LOOKS, "--output", "run", *flags)
    assert not Path("run").exists()


def test_offline_it_names_what_it_needs(refused, colours, tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no network")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    line = refused("fit", "--data", colours, "--looks", *LOOKS, "--output", tmp_path / "run")
    assert "download timm/test_resnet.r160_in1k and timm/test_vit.r160_in1k" in line


def test_swapped_labels_and_near_duplicates_are_found(mothers, make_classes, tmp_path):
    data = make_classes(tmp_path / "data" / "train", {"red": 20, "green": 20}, size=(24, 24))
    (data / "red" / "3.png").rename(data / "green" / "=swapped.png")
    Image.open(data / "red" / "5.png").resize((48, 48), Image.NEAREST).save(data / "red" / "copy.jpg", quality=95)
    result = timm_sebow.fit(tmp_path / "data", looks=LOOKS[0], output=tmp_path / "run")
    with open(result.folder / "suspects.csv", encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert (Path(first["file"]).name, first["label"], first["suggested"]) == ("=swapped.png", "green", "red")
    assert "1 image(s) are nearly the same as another" in (result.folder / "report.html").read_text()


def test_two_processes_share_the_looking_and_fit_the_same_tree(colours, tmp_path):
    """With a real mother, as the processes download it for themselves."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port} -m timm_sebow"
    look = "mobilenetv3_large_100.ra_in1k@32"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    flags = ["fit", "--data", colours, "--looks", look, "--validation-share", "0.1", "--output", tmp_path]
    environment = os.environ | {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": loopback}
    subprocess.run([sys.executable, *launcher.split(), *flags], env=environment, check=True, timeout=300)
    alone = timm_sebow.fit(colours, looks=look, validation_share=0.1, tune=False)
    shared = timm.create_model(f"local-dir:{tmp_path / 'tree'}", pretrained=True)
    torch.testing.assert_close(shared.centre, alone.model.centre, atol=1e-2, rtol=1e-2)
    assert json.loads((tmp_path / "metrics.json").read_text())["final"]["per_class_images"] == [4, 3, 4]


@pytest.mark.skipif(not FLOWERS.is_dir(), reason="no local copy of the flower photos")
def test_real_photos_with_real_mothers_and_faithful_heat_maps():
    train, test = (
        [
            (path, folder.name)
            for folder in sorted((FLOWERS / "train").iterdir())
            for path in sorted(folder.iterdir())[part]
        ]
        for part in (slice(10), slice(12, 14))
    )
    looks = ["mobilenetv3_large_100.ra_in1k@128", "vit_small_patch14_dinov2.lvd142m@112"]
    for look in looks:
        tree = timm_sebow.fit(train, looks=look).model
        assert timm_sebow.evaluate(tree, test)["accuracy_single_path"] >= 0.7
        prepare, drops = timm.data.create_transform(**timm.data.resolve_model_data_config(tree)), torch.zeros(2)
        for path, _ in test:
            told = timm_sebow.explain(tree, path)
            x, label = prepare(told.picture)[None], tree.pretrained_cfg["label_names"].index(told.predictions[0][0])
            heat = F.adaptive_avg_pool2d(torch.from_numpy(told.heat)[None], 8).flatten()
            for kind, order in enumerate((heat.argsort(descending=True), torch.randperm(64))):
                kept = F.interpolate(torch.ones(64).index_fill(0, order[:13], 0).view(1, 1, 8, 8), x.shape[2:])
                with torch.no_grad():
                    drops[kind] += tree(x)[0, label].exp() - tree(x * kept)[0, label].exp()
        assert drops[0] > drops[1]
