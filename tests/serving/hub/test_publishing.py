import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import ModelCard
from PIL import Image

import timm_sebow

FILES = ["README.md", "config.json", "model.safetensors", "tree.svg"]
TINY = ["--width", 8, "--learners", 1, 2, "--search-epochs", 1, "--epochs", 1, "--batch-size", 16]

FRESH = """
import json, sys
import timm, timm_sebow, transformers

tree = timm.create_model("hf-hub:user/tree", pretrained=True).eval()
piped = transformers.pipeline("image-classification", model="user/tree")(sys.argv[1])
config = timm.data.resolve_model_data_config(tree)
print(json.dumps([timm_sebow.explain(tree, sys.argv[1]).to_dict(), config, piped]))
"""


def card_of(hub, repo):
    return ModelCard(hub.files[repo]["README.md"].decode())


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_published_tree_is_the_same_in_a_fresh_process_and_in_transformers(sebow, hub, branching, tree, colours):
    assert f"{hub.url}/user/tree" in sebow("publish", branching, "user/tree")
    assert (hub.commits, hub.private) == ([FILES], {"user/tree": True})
    card = card_of(hub, "user/tree")
    assert card.data.license is None
    assert "```python\nimport timm_sebow\n" in card.text
    assert '"hf-hub:user/tree"' in card.text

    image = colours / "red" / "0.png"
    done = subprocess.run([sys.executable, "-c", FRESH, image], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    explained, config, piped = json.loads(done.stdout.splitlines()[-1])
    here = timm_sebow.explain(tree, image).to_dict()
    assert (explained["label"], explained["confidence"]) == (here["label"], pytest.approx(here["confidence"]))
    assert [step["classes"] for step in explained["route"]] == [step["classes"] for step in here["route"]]
    assert config == json.loads(json.dumps(timm.data.resolve_model_data_config(tree)))

    tree.set_inference("multi_path")
    expected = tree(timm.data.create_transform(**config)(Image.open(image))[None])[0].exp().tolist()
    scores = dict(zip(tree.pretrained_cfg["label_names"], expected, strict=True))
    assert {entry["label"]: entry["score"] for entry in piped} == pytest.approx(scores, abs=1e-5)


def test_a_search_pushes_its_tree_with_its_results_and_a_supernet_publishes_too(sebow, hub, colours, tmp_path):
    run = tmp_path / "run"
    stated = ["--license", "mit", "--data-credit", "Photos by <Ada>"]
    photos = shutil.copytree(colours, tmp_path / "My Photos")
    sebow("search", *TINY, "--data", photos, "--output", run, "--push-to-hub", "colours", "--public", *stated)
    assert hub.private == {"me/colours": False}
    card = card_of(hub, "me/colours")
    final = json.loads((run / "metrics.json").read_text())["final"]
    assert (card.data.license, card.data.model_name) == ("mit", "colours")
    assert card.data.eval_results[0].metric_value == pytest.approx(final["accuracy_single_path"], abs=1e-4)
    assert card.data.eval_results[0].dataset_name == "My Photos" and "of `vgg13` for My Photos\n" in card.text
    assert card.text.count("Data credit: Photos by &lt;Ada>") == 1
    assert '"hf-hub:me/colours"' in card.text
    assert not any(str(tmp_path).encode() in file for file in hub.files["me/colours"].values())

    timm_sebow.publish(run / "supernet", "me/supernet")
    assert hub.commits[-1] == FILES
    assert card_of(hub, "me/supernet").data.eval_results[0].dataset_split == "validation"
    assert timm.create_model("hf-hub:me/supernet", pretrained=True).counts == [1, 2]


def test_a_module_is_published_as_it_is_now_and_left_alone(hub, tree, varied_images):
    with torch.no_grad():
        tree.to(memory_format=torch.channels_last).solvers["2_0"].bias += 1
    timm_sebow.publish(tree, "user/tuned")
    assert "No results were measured" in card_of(hub, "user/tuned").text
    assert tree.learners[1][0][0].weight.is_contiguous(memory_format=torch.channels_last)
    downloaded = timm.create_model("hf-hub:user/tuned", pretrained=True, inference="single_path").eval()
    torch.testing.assert_close(downloaded(varied_images), tree(varied_images), atol=1e-4, rtol=1e-4)


def test_an_edited_card_is_kept_from_a_folder_and_from_the_hub(hub, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "fixtures" / "format1" / "vgg", tmp_path / "old")
    (folder / "README.md").write_bytes("\ufeff---\r\nlicense: mit\r\n---\r\n# Mes chats à moi\r\n".encode())
    timm_sebow.publish(folder, "user/first")
    timm_sebow.publish("user/first", "user/second")
    for repo in ("user/first", "user/second"):
        card = card_of(hub, repo)
        assert card.data.license == "mit"
        assert "# Mes chats à moi" in card.text
        assert card.text.count("(tree.svg)") == 1


def test_a_pinned_revision_is_published_with_its_own_card(hub, branching):
    timm_sebow.publish(branching, "user/first")
    hub.revisions["v1", "README.md"] = b"---\nlicense: mit\n---\n# The first version\n"
    timm_sebow.publish("user/first@v1", "user/second")
    assert "# The first version" in card_of(hub, "user/second").text


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no token", "hf auth login"),
        ("wrong token", "status 401"),
        ("refuse", "You may not write here"),
        ("drop", "connection failed"),
        ("public", "--public"),
    ],
)
def test_a_failure_is_one_sentence_and_leaves_the_tree_whole(refused, hub, branching, monkeypatch, fault, message):
    before = snapshot(branching)
    hub.fault = fault
    monkeypatch.setenv("HF_TOKEN", {"no token": "", "wrong token": "hf_other"}.get(fault, "hf_test"))
    hub.private["user/tree"] = fault != "public"
    assert message in refused("publish", branching, "user/tree")
    assert (snapshot(branching), hub.commits) == (before, [])


def test_a_run_checks_its_destination_first_and_a_rerun_pushes_again(sebow, refused, hub, colours, tmp_path):
    command = ["train", "--width", 8, "--epochs", 1, "--data", colours, "--output", tmp_path / "run", "--push-to-hub"]
    assert "not a Hub id" in refused(*command, "a/b/c")
    assert "--license 'MIT licence'" in refused(*command, "user/tree", "--license", "MIT licence")
    assert not (tmp_path / "run").exists() and not hub.private
    hub.fault = "drop"
    assert "connection failed" in refused(*command, "user/tree")
    hub.fault = None
    assert "finished already" in sebow(*command, "user/tree")
    assert hub.commits == [FILES]


@pytest.mark.parametrize(
    "change",
    [
        {"topology": [[3], [0, 0]]},
        {"mother": "hf-hub:user/tree"},
        {"mother": "sebow_tree"},
        {"width": 10**6},
        {"class_traffic": [[-1]]},
        {"format_version": 99},
    ],
)
def test_a_downloaded_config_is_checked_before_its_weights_are_fetched(hub, branching, change):
    config = json.loads((branching / "config.json").read_text())
    config["model_args"] |= change
    hub.files["user/bad"] = {"config.json": json.dumps(config).encode()}
    with pytest.raises(ValueError):
        timm.create_model("hf-hub:user/bad", pretrained=True)


def test_a_deep_forest_publishes_through_the_same_code(hub, varied_images):
    forest = timm.create_model("dndf", backbone="test_resnet", num_trees=2, depth=2, num_classes=3, img_size=16).eval()
    forest.forests[0].counts.uniform_()
    timm_sebow.publish(forest, "user/forest")
    assert hub.commits == [FILES]
    downloaded = timm.create_model("hf-hub:user/forest", pretrained=True).eval()
    assert torch.equal(downloaded(varied_images), forest(varied_images))


def test_a_private_publish_is_refused_while_the_visibility_is_unknown(refused, hub, branching):
    hub.private["user/tree"] = False
    hub.fault = "busy"
    assert "503" in refused("publish", branching, "user/tree")
    assert not hub.commits


def with_card(branching, folder, metadata):
    shutil.copytree(branching, folder)
    (folder / "README.md").write_text(f"---\n{metadata}\n---\n# Mine\n")
    return folder


def test_a_card_that_the_hub_rejects_leaves_no_repository(refused, hub, branching, tmp_path):
    assert "base_model" in refused("publish", with_card(branching, tmp_path / "tree", "base_model: a b"), "user/tree")
    assert not hub.private


def test_an_older_card_with_a_folders_name_as_its_data_type_is_mended(hub, branching, tmp_path):
    result = {"task": {"type": "image-classification"}, "dataset": {"name": "Café 1", "type": "Café 1"}}
    index = [{"name": "tree", "results": [result | {"metrics": [{"type": "accuracy", "value": 0.5}]}]}]
    timm_sebow.publish(with_card(branching, tmp_path / "tree", f"model-index: {json.dumps(index)}"), "user/tree")
    assert card_of(hub, "user/tree").data.eval_results[0].dataset_name == "Café 1"


def test_public_opens_a_private_repository_once_the_model_is_there_and_says_so(sebow, refused, hub, branching):
    hub.private["user/tree"] = True
    hub.fault = "refuse"
    refused("publish", branching, "user/tree", "--public")
    assert hub.private["user/tree"]
    hub.fault = None
    assert "public now" in sebow("publish", branching, "user/tree", "--public")
    assert not hub.private["user/tree"]


@pytest.mark.parametrize("routes", [["validate-yaml", "repos/create", "api/models/user/tree"], ["lfs/", "/commit/"]])
def test_a_rate_limit_is_waited_out_at_every_step(hub, branching, monkeypatch, routes):
    monkeypatch.setattr("timm_sebow.serving.publishing.sleep", lambda seconds: None)
    hub.limited += routes
    timm_sebow.publish(branching, "user/tree")
    assert (hub.limited, hub.commits) == ([], [FILES])


def test_a_rate_limit_that_lasts_is_one_sentence(refused, hub, branching, monkeypatch):
    monkeypatch.setattr("timm_sebow.serving.publishing.sleep", lambda seconds: None)
    hub.limited += ["repos/create"] * 10
    assert "429 (Too many requests); try again later" in refused("publish", branching, "user/tree")


def test_weights_that_the_hub_refuses_come_with_its_reason(hub, branching):
    hub.fault = "full"
    with pytest.raises(ValueError, match="Storage limit reached"):
        timm_sebow.publish(branching, "user/tree")
    assert not hub.commits


def test_a_private_or_mistyped_id_comes_with_advice(refused, hub, colours):
    hub.fault = "hidden"
    assert "hf auth login" in refused("predict", "user/secret", colours)


def test_a_look_tree_publishes_whole_and_without_a_photo(hub, fitted, shades):
    timm_sebow.publish(fitted.folder, "user/looks")
    assert hub.commits == [FILES] and len(card_of(hub, "user/looks").data.base_model) == 2
    image = shades / "test" / "dark red" / "0.png"
    assert timm_sebow.predict("user/looks", image) == timm_sebow.predict(fitted.model, image)
