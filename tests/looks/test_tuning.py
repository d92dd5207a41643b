import io

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

import timm_sebow
from timm_sebow.core.symmetry import Symmetry, harmless_views
from timm_sebow.looks import tuning
from timm_sebow.looks.backbones import Backbone, Look
from timm_sebow.looks.tails import MapFile, Tail

LOOK = "test_efficientnet.r160_in1k@32"


@pytest.fixture
def steps():
    """Has an item for each step that any optimiser takes from now on."""
    taken = []
    with register_optimizer_step_post_hook(lambda *_: taken.append(1)):
        yield taken


@pytest.fixture
def bars(tmp_path, monkeypatch):
    """Faint bars, upright or lying, anywhere on a field of any colour: a mother with random weights must learn them."""
    monkeypatch.setattr(tuning, "epochs_for", lambda _: 24)
    generator = np.random.default_rng(0)
    for split, count in (("train", 56), ("test", 15)):
        for name in ("upright", "lying"):
            (tmp_path / "bars" / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = generator.uniform(60, 190, 3) + generator.normal(0, 12, (32, 32, 3))
                pixels[:, generator.integers(4, 24) + np.arange(3)] += generator.choice([-50, 50])
                pixels = pixels if name == "upright" else pixels.transpose(1, 0, 2)
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                    tmp_path / "bars" / split / name / f"{index}.png"
                )
    return tmp_path / "bars"


def test_tuning_is_cross_validated_like_any_look_and_is_not_repeated(bars, mothers, steps, tmp_path):
    frozen = timm_sebow.fit(bars, looks=LOOK, tune=False, output=tmp_path / "frozen")
    assert not steps and frozen.metrics["looks"]["tuning"] == "switched off"

    tuned = timm_sebow.fit(bars, looks=LOOK, flip=False, reuse=frozen.folder, output=tmp_path / "tuned")
    assert tuned.model.looks[0].tuned and "Tuning, with no mirrors or turns, took" in str(tuned)
    record = tuned.metrics["looks"]
    least, most = record["range"]
    assert least == pytest.approx(record["chosen"]["accuracy"] - 2 * record["standard_error"])
    assert least < tuned.metrics["final"]["balanced_accuracy"] <= most and f"{least:.1%} to {most:.1%}" in str(tuned)
    assert tuned.metrics["final"]["accuracy_single_path"] > max(0.85, frozen.metrics["final"]["accuracy_single_path"])
    before, after = (result.model.viewers[0].mother for result in (frozen, tuned))
    assert before.conv_stem.weight.equal(after.conv_stem.weight)
    assert not before.conv_head.weight.equal(after.conv_head.weight)
    assert {path.name for path in tuned.folder.iterdir()} == {path.name for path in frozen.folder.iterdir()}

    steps.clear()
    again = timm_sebow.fit(bars, looks=LOOK, flip=False, reuse=tuned.folder)
    assert not steps
    torch.testing.assert_close(again.model.state_dict(), tuned.model.state_dict())


def test_a_fit_follows_the_callers_accumulation_and_trackers(bars, mothers, steps, monkeypatch):
    monkeypatch.setattr(tuning, "epochs_for", lambda _: 1)
    backward, passes, logged = Accelerator.backward, [], {}
    monkeypatch.setattr(Accelerator, "backward", lambda *call: passes.append(backward(*call)))
    monkeypatch.setattr(Accelerator, "log", lambda _, values, step: logged.update(values))
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    result = timm_sebow.fit(bars, looks=LOOK, tune=True, flip=False, accelerator=accelerator)
    assert len(passes) == 2 * len(steps) > 0
    assert logged["final/accuracy_single_path"] == result.metrics["final"]["accuracy_single_path"]


def test_nothing_is_tuned_where_the_cheap_look_makes_no_mistake(colours, mothers, steps):
    result = timm_sebow.fit(colours, looks="test_resnet.r160_in1k@32")
    assert not steps and "next to no mistakes" in str(result)


@pytest.mark.parametrize("mother", ["test_resnet", "test_convnext", "test_byobnet", "test_mambaout", "test_vit"])
def test_a_stem_and_its_tail_compute_what_the_mother_does(mother):
    look = Look.resolve(f"{mother}@64")
    backbone = Backbone(look, [64]).eval()
    tail = Tail(look, backbone, 3).eval()
    torch.nn.init.normal_(tail.head.weight)
    images = torch.randn(3, 3, 64, 64)
    with torch.no_grad():
        maps = tail.stem(images)
        file = MapFile(io.BytesIO(), maps.shape[1:])
        file.append(maps)
        stored = file.read(torch.tensor([2, 0]))
        torch.testing.assert_close(tail(stored), tail.head(backbone(images[[2, 0]])), atol=0.03, rtol=0.03)
    assert (tail.body is not None) == look.has_stages


def test_a_tail_trains_all_but_its_wide_depthwise_filters():
    look = Look.resolve("mobilenetv3_small_050@32")
    tail = Tail(look, Backbone(look, [32]), 3)
    assert {weight.shape[1:] for weight in tail.parameters() if not weight.requires_grad} == {(1, 5, 5)}


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([(1, 0), (1, 2)], Symmetry(mirror=False, turns=False)),
        ([(0, 1), (2, 1)], Symmetry(mirror=True, turns=False)),
        ([(1, 1), None], Symmetry(mirror=True, turns=True)),
    ],
)
def test_a_view_is_harmless_if_it_keeps_the_class(places, expected):
    labels = torch.arange(2).repeat(30)
    images = torch.randn(60, 4, 3, 3)
    for label, place in enumerate(places):
        if place:
            images[labels == label, :, place[0], place[1]] += 4
    views = {"plain": images, "mirrored": images.flip(3), "turned": images.rot90(1, (2, 3))}
    assert harmless_views({name: view.flatten(1) for name, view in views.items()}, labels, None, 2) == expected
