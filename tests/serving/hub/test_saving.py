import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

from timm_sebow.runs.saved.saving import save_model
from timm_sebow.sebow.network import FORMAT_VERSION

FIXTURES = Path(__file__).parents[2] / "fixtures"
NAMES = ["cat", "dog", "owl"]


def saved(folder, name="sebow_tree", **kwargs):
    model = timm.create_model(name, **{"width": 8, "img_size": 32, "num_classes": 3} | kwargs).eval()
    save_model(model.to(memory_format=torch.channels_last), folder, NAMES, {}, "card")
    return model


def load(folder, **kwargs):
    return timm.create_model(f"local-dir:{folder}", pretrained=True, **kwargs).eval()


@pytest.mark.parametrize(
    "kwargs",
    [
        {"topology": [[0, 0], [1, 1]], "exits": [[1, 1]], "width": [8, 12, 16]},
        {"mother": "resnet26d", "in_chans": 1, "global_pool": "max"},
        {"name": "sebow_supernet", "receiver": "gumbel_hard", "learners": [1, 2, 2]},
    ],
)
def test_a_saved_model_loads_whole(tmp_path, kwargs):
    model = saved(tmp_path / "tree", **kwargs)
    loaded = load(tmp_path / "tree")
    images = torch.randn(2, model.in_chans, 32, 32)
    assert torch.equal(loaded(images), model(images))
    assert loaded.pretrained_cfg["label_names"] == NAMES
    assert loaded.pretrained_cfg["input_size"] == (model.in_chans, 32, 32)
    model_args = json.loads((tmp_path / "tree" / "config.json").read_text())["model_args"]
    assert model_args.items() >= model.model_args().items()
    assert "num_classes" not in model_args


def test_timms_own_saving_records_the_resolved_architecture(tmp_path):
    save_for_hf(timm.create_model("sebow_tree", width=8, img_size=32), tmp_path, safe_serialization=True)
    model_args = json.loads((tmp_path / "config.json").read_text())["model_args"]
    assert (model_args["format_version"], model_args["topology"]) == (FORMAT_VERSION, [[0], [0], [0, 0]])


def test_a_config_says_what_the_model_is_now_and_not_how_it_began(tmp_path, mothers):
    tree = timm.create_model("sebow_tree", mother="test_resnet.r160_in1k", inherit=True, img_size=32, num_classes=3)
    tree.eval().set_inference("single_path")
    save_for_hf(tree, tmp_path, safe_serialization=True)
    images = torch.randn(2, 3, 32, 32)
    assert torch.equal(load(tmp_path)(images), tree(images))

    config = json.loads((tmp_path / "config.json").read_text())
    assert "inherit" not in config["model_args"]
    config["model_args"]["inherit"] = True  # As release 0.5 wrote it.
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert torch.equal(load(tmp_path)(images), tree(images))


def test_loading_for_new_classes_and_channels_keeps_the_rest(tmp_path):
    model = saved(tmp_path / "tree")
    loaded = load(tmp_path / "tree", num_classes=7, in_chans=1, img_size=96)
    assert loaded(torch.randn(1, 1, 96, 96)).shape == (1, 7)
    assert "label_names" not in loaded.pretrained_cfg
    assert torch.equal(loaded.learners[3][1][0].weight, model.learners[3][1][0].weight)


def test_weights_that_do_not_fit_never_load_in_part(tmp_path):
    folder = tmp_path / "tree"
    saved(folder, topology=[[0, 0], [0, 1]])
    with pytest.raises(ValueError, match="topology"):
        load(folder, topology=[[0, 0], [1, 0]])
    with pytest.raises(ValueError, match="do not fit"):
        load(folder, width=12, num_classes=7)
    weights = load_file(folder / "model.safetensors")
    save_file({k: v.clone() for k, v in weights.items() if "learners.2.1" not in k}, folder / "model.safetensors")
    with pytest.raises(ValueError, match=r"learners\.2\.1.* is missing"):
        load(folder, num_classes=7)


def test_a_saved_model_is_never_overwritten(tmp_path):
    model = saved(tmp_path / "tree")
    with pytest.raises(OSError):
        saved(tmp_path / "tree")
    assert torch.equal(load(tmp_path / "tree").solvers["3_0"].weight, model.solvers["3_0"].weight)


def test_routing_statistics_are_saved_and_go_with_the_solvers(tmp_path):
    counts = [[4, 0, 1], [0, 5, 2]]
    saved(tmp_path / "tree", class_traffic=counts)
    assert load(tmp_path / "tree").class_traffic == counts
    assert load(tmp_path / "tree", num_classes=7).class_traffic is None
    renewed = load(tmp_path / "tree")
    renewed.reset_classifier(3)
    save_model(renewed, tmp_path / "renewed", NAMES, {}, "card")
    assert load(tmp_path / "renewed").class_traffic is None


@pytest.mark.parametrize("name", ["format1/vgg", "format1/resnet", "format2/exits", "format2/copied"])
@pytest.mark.parametrize("inference", ["multi_path", "single_path"])
def test_trees_in_released_formats_give_their_recorded_outputs(name, inference):
    recorded = load_file(FIXTURES / f"{name}-outputs.safetensors")
    tree = load(FIXTURES / name, inference=inference)
    torch.testing.assert_close(tree(recorded["images"]), recorded[inference], atol=1e-4, rtol=1e-4)


def test_a_run_folder_in_format_1_resumes(sebow, tmp_path):
    """The fixture is a search that was stopped in its last phase."""
    run = shutil.copytree(FIXTURES / "format1" / "run", tmp_path / "run")
    flags = ["--width", "4", "--learners", "1", "3", "--search-epochs", "1", "--epochs", "3", "--precision", "fp32"]
    assert "tree: resuming" in sebow("search", *flags, "--output", run)
    selected = json.loads((run / "checkpoints" / "selection.json").read_text())["topology"]
    assert load(run / "tree").topology.parents == selected
