import copy
import inspect
import json
import logging
import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.tracking import GeneralTracker
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, Normalize, ToTensor

import timm_sebow
from timm_sebow.data.pictures import decode
from timm_sebow.data.sources import load_data

TINY = {"width": 8, "epochs": 3, "batch_size": 16}


@pytest.fixture(scope="module")
def result(colours):
    return timm_sebow.search(colours, **TINY, search_epochs=1, learners=[1, 2], flip=False, max_macs=4_000_000)


def test_a_search_takes_pythons_own_types_and_needs_no_folder(result, colours):
    settings = result.metrics["settings"]
    assert (settings["width"], settings["flip"], settings["max_macs"]) == ([8], "no", 4_000_000)
    assert result.folder is None and not result.model.training
    assert "single-path" in str(result) and "<svg" in result._repr_html_()
    final = timm_sebow.evaluate(result.model, colours, split="validation")
    assert final == result.metrics["final"] | {"loss": pytest.approx(final["loss"], abs=1e-4)}


def test_every_kind_of_data_holds_the_same_images(colours):
    paths = sorted(colours.glob("*/*.png"))
    pairs = [(Image.open(path), path.parent.name) for path in paths]
    table = datasets.Dataset.from_dict({"image": list(map(str, paths)), "label": [label for _, label in pairs]})
    kinds = [
        pairs,
        [(np.array(image), label) for image, label in pairs],
        {"train": pd.DataFrame({"path": paths, "label": [label for _, label in pairs]})},
        ImageFolder(colours),
        ImageFolder(colours, ToTensor()),
        table.cast_column("image", datasets.Image()).with_format("torch"),
        datasets.DatasetDict(train=table),
        {"train": table},
    ]
    for data in map(load_data, kinds):
        split = data.splits["train"]
        assert (data.class_names, np.bincount(split.labels).tolist()) == (["blue", "green", "red"], [40, 30, 40])
        assert np.array_equal(decode(split.images[0]["image"]), pairs[0][0])
    with pytest.raises(ValueError, match="normalisation"):
        load_data(ImageFolder(colours, Compose([ToTensor(), Normalize(0.5, 0.2)])))


def test_predict_takes_any_image_and_leaves_the_model_alone(result, colours, tmp_path):
    path = colours / "red" / "0.png"
    tensor = timm.data.create_transform(**timm.data.resolve_model_data_config(result.model))(Image.open(path))
    answers = timm_sebow.predict(result.model, [path, str(path), Image.open(path), np.array(Image.open(path)), tensor])
    assert [each.confidence for each in answers] == pytest.approx([answers[0].confidence] * 5, abs=1e-5)
    assert [each.file for each in answers] == [str(path)] * 2 + [None] * 3
    assert answers[0].label in answers[0].group and result.model.inference == "multi_path"
    assert len(timm_sebow.predict(result.model, colours / "green", output=tmp_path / "out.jsonl")) == 30
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["unknown"] in (True, False)
    with pytest.raises(ValueError, match="Cannot read"):
        timm_sebow.predict(result.model, [tmp_path / "none.png"])


def test_a_model_without_groups_or_memory_says_so(branching, colours):
    (answer,) = timm_sebow.predict(branching, colours / "red" / "0.png")
    assert answer.unknown is None and len(answer.group) == (1 if answer.confidence > 0.97 else 3)


def accelerate_state():
    return [dict(kind._shared_state) for kind in (PartialState, AcceleratorState, GradientState)]


def test_a_job_prints_nothing_and_leaves_the_process_as_it_was(colours, capsys, caplog, monkeypatch):
    monkeypatch.setattr("timm_sebow.machine.ctypes", None)  # With which it would set the allocator.

    def settings():
        return (
            torch.get_num_threads(),
            torch.backends.cudnn.benchmark,
            torch.get_rng_state().tolist(),
            accelerate_state(),
        )

    before = settings()
    with caplog.at_level(logging.INFO, "timm_sebow"), torch.no_grad():
        for precision in ("bf16", "fp32"):
            run = timm_sebow.train(colours, width=4, epochs=1, topology=[[0]], precision=precision, threads=2)
            assert run.metrics["hardware"]["precision"] == precision
    assert settings() == before and "tree 1/1" in caplog.text and not capsys.readouterr().out


class Recorder(GeneralTracker):
    name = "recorder"
    requires_logging_directory = False
    tracker = None

    def start(self):
        self.steps = []

    def log(self, values, step):
        self.steps.append(step)


def test_the_callers_accelerator_takes_effect_and_keeps_what_it_had(colours, result, monkeypatch):
    recorder, backward, passes = Recorder(), Accelerator.backward, []
    monkeypatch.setattr(Accelerator, "backward", lambda *call: passes.append(backward(*call)))
    accelerator = Accelerator(mixed_precision="bf16", gradient_accumulation_steps=2, log_with=recorder)
    own = accelerator.prepare(torch.nn.Linear(1, 1))
    run = timm_sebow.train(colours, init=result.model, epochs=1, batch_size=16, accelerator=accelerator)
    assert run.metrics["hardware"]["precision"] == "bf16" and recorder.steps == [1]
    assert len(passes) == 2 * (run.metrics["images"]["train"] // 16)
    assert accelerator._models == [own] and not accelerator._optimizers

    before = accelerate_state()
    run = timm_sebow.train(colours, width=4, epochs=1, topology=[[0]], precision="fp32", accumulation_steps=3)
    assert run.metrics["hardware"]["precision"] == "fp32" and accelerate_state() == before
    with pytest.raises(ValueError, match="gradient_accumulation_steps"):
        timm_sebow.train(colours, accumulation_steps=3, accelerator=accelerator)


@pytest.mark.parametrize(
    ("variable", "value", "name"),
    [("USE_FSDP", "true", "FSDP"), ("USE_DEEPSPEED", "true", "DeepSpeed"), ("MIXED_PRECISION", "fp8", "fp8")],
)
def test_what_cannot_work_is_refused_before_the_data_is_read(monkeypatch, variable, value, name):
    monkeypatch.setenv(f"ACCELERATE_{variable}", value)
    with pytest.raises(ValueError, match=f"^{name} is not supported"):
        timm_sebow.search("no/such/folder")


def test_fit_refuses_more_passes_than_its_tuning_can_take_before_any_work():
    with pytest.raises(ValueError, match="too small for 9 parts"):
        timm_sebow.fit("no/such/folder", accumulation_steps=9)


def test_using_a_model_makes_no_accelerate_state(result, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(PartialState, "__init__", lambda *_, **__: pytest.fail("It could join or await processes."))
    model = copy.deepcopy(result.model)
    assert timm_sebow.evaluate(model, colours, skip_unreadable=True)["images"]
    assert timm_sebow.predict(model, colours / "red" / "0.png")
    assert timm_sebow.explain(model, colours / "red" / "0.png").route
    timm_sebow.calibrate(model, colours)
    timm_sebow.export(model, tmp_path / "tree.pt2", data=colours)


@pytest.mark.parametrize("job", [timm_sebow.evaluate, timm_sebow.predict])
def test_using_a_model_follows_the_callers_accelerator(result, colours, job):
    model = copy.deepcopy(result.model)
    types = set()
    model.learners[0][0].register_forward_hook(lambda _, __, output: types.add(output.dtype))
    job(model, colours, skip_unreadable=True, accelerator=Accelerator(cpu=True, mixed_precision="bf16"))
    assert torch.bfloat16 in types


def test_a_model_in_half_precision_can_be_the_start_and_the_teacher(result, colours):
    half = copy.deepcopy(result.model).half()
    run = timm_sebow.train(colours, init=half, teacher=half, width=12, epochs=1, precision="fp32")
    assert run.model.blueprint.width[0] == 12 and next(half.parameters()).dtype == torch.float16


def test_a_job_on_the_cpu_seeds_no_other_device(colours, monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("That is never undone."))
    assert timm_sebow.train(colours, width=4, epochs=1, topology=[[0]], device="cpu").metrics["curves"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distill": True}, "needs --inherit"),
        ({"batch_size": 8, "accumulation_steps": 5}, "too small for 5 parts"),
        ({"flip": "no"}, "True or False"),
        ({"epochs": 2.5}, "whole number"),
        ({"epochs": True}, "whole number"),
        ({"max_macs": "4M"}, "whole number"),
        ({"recipe": "slow"}, "'fast' or 'paper'"),
        ({"validation_share": 1}, "less than 1"),
        ({"topology": "[[0]]"}, "list of lists"),
        ({"data": 7}, "must be a path"),
        ({"data": [1, 2]}, "pair"),
    ],
)
def test_bad_settings_raise_value_error(settings, message):
    with pytest.raises(ValueError, match=message):
        timm_sebow.train(**settings)


def test_the_functions_stay_functions_and_show_their_keywords():
    for name in ("fit", "search", "train", "evaluate", "predict", "explain", "export", "deploy", "publish"):
        assert inspect.isfunction(getattr(timm_sebow, name))
    assert "batch_size: Images per pass" in timm_sebow.fit.__doc__
    assert inspect.signature(timm_sebow.fit).parameters["batch_size"].default == 16


def test_explain_and_deploy_take_a_path_or_a_name(branching, colours, tmp_path):
    run = shutil.copytree(branching, tmp_path / "run" / "tree").parent
    assert timm_sebow.explain(run, colours / "red" / "0.png").route
    assert timm_sebow.deploy("sebow_lean_vgg13")(torch.zeros(1, 3, 32, 32)).shape == (1, 10)
