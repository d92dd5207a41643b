"""Make a run's tree one of the package's pretrained models, with its card and its record.

    python recipes/ship.py sebow_a_vgg13.cifar10 runs/a --data cifar10

It replaces the weights of that name, and its folder in `hub_cards/`. The figures on the card are measured anew, from
the fp16 weights that ship. With no run, it only writes the card and the picture again, from the record.
"""

import shutil
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import timm
import torch
import torch.nn.functional as F
import tyro
from safetensors.torch import save_file
from timm.data import resolve_model_data_config

from timm_sebow import draw, evaluate
from timm_sebow.config.base import command_line
from timm_sebow.core.imagenet import readable
from timm_sebow.core.labels import class_names
from timm_sebow.core.routed import INFERENCES
from timm_sebow.core.shipped import CARDS, WEIGHTS
from timm_sebow.data.sources import CREDITS, PRESETS
from timm_sebow.files import read_json, write_json
from timm_sebow.runs.saved.card import PICTURE, write_card
from timm_sebow.runs.saved.loading import load_model
from timm_sebow.runs.saved.saving import save_model
from timm_sebow.sebow.groups import branch_groups
from timm_sebow.sebow.pretrained import DEFAULT_TAG
from timm_sebow.sebow.settings import TrainingConfig

DATA_TITLES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "tiny-imagenet": "Tiny-ImageNet", "imagenet": "ImageNet"}
IMAGES_PER_LEAF = 2


@dataclass(frozen=True)
class Settings:
    """Ship a trained tree inside the package."""

    name: tyro.conf.Positional[str]
    """<architecture>.<tag>. The tag ends with the name of the data's preset, after a _ if there is more to it."""
    runs: tyro.conf.Positional[tuple[Path, ...]] = ()
    """The runs that led to the tree, in order. Each started from the one before, and the first perhaps from the
    weights that are replaced."""
    data: str | None = None
    """Where the data is. Default: the tag's preset."""
    precision: Literal["fp32", "bf16"] = "fp32"
    """What it is measured in. The card says so if that is bf16, which is faster."""
    one_command: Path | None = None
    """A run that trained the same shape from scratch with no teacher, for the card to compare with."""
    regroup: bool = False
    """Find the shipped tree's groups of classes anew, as a run would today. Its record loses the groups' figures."""
    note: str = ""
    """For the card: what the runs do not record, such as which search found a given topology."""


def stage(run: Path, preset: str) -> dict[str, Any]:
    """A run's record, with the preset's name in place of a path to its data."""
    metrics = read_json(run / "metrics.json")
    defaults = {field.name: field.default for field in fields(TrainingConfig)}
    typed = {
        name: value for name, value in metrics["requested"].items() if value != defaults.get(name) or name == "seed"
    }
    flags = {"data": preset} | typed | {"output": f"runs/{run.name}"}
    command = f"sebow {metrics['job']} {command_line(flags)}"
    merging = run / "merging.json"
    if merging.exists():
        given = {name: value for name, value in read_json(merging).items() if name != "threads"}
        command = f"python recipes/merging.py {command_line(given | {'data': preset, 'output': flags['output']})}"
        metrics["settings"] |= {"width": given["width"], "members": given["members"], "init": None}
        metrics["requested"] |= {"init": None}
    teaching = run / "teaching.json"
    if teaching.exists():
        given = {name: value for name, value in read_json(teaching).items() if name != "threads" and value is not False}
        command = f"python recipes/teaching.py {command_line(given | {'data': preset, 'output': flags['output']})}"
        for key in ("settings", "requested"):
            metrics[key] |= {"init": given["init"]}
    data = {"name": PRESETS[preset][0], "credit": CREDITS[PRESETS[preset][0]]}
    return {"command": command} | metrics | {"settings": metrics["settings"] | {"data": preset}, "data": data}


def without_a_teacher(run: dict[str, Any]) -> str:
    final = run["final"]
    return (
        "These weights were distilled from other trees, which the paper's were not. From scratch and with no teacher, "
        f"the same shape got {final['accuracy_single_path']:.2%} single-path on {final['images']:,} test images "
        f"({run['hardware']['name']}). That is the figure to compare with the paper's:\n\n```\n{run['command']}\n```"
    )


def how_it_was_made(record: dict[str, Any]) -> str:
    stages = record["stages"]
    hours = sum(epoch["seconds"] for run in stages for epoch in run["curves"]) / 3600
    images = max(run["images"]["train"] for run in stages)
    machines = " and ".join(dict.fromkeys(run["hardware"]["name"] for run in stages))
    opening = "This command" if len(stages) == 1 else "These commands, each going on from the one before,"
    commands = "\n".join(run["command"] for run in stages)
    measured = ""
    if record.get("precision") == "bf16":
        own = stages[-1]["final"]
        measured = (
            f", measured under bf16 autocast. In fp32, the run itself measured {own['accuracy_single_path']:.2%} "
            f"single-path, on the {own['images']:,} test images that it did not take for copies of training images"
        )
    closing = f"The weights are stored in fp16, and the results above are theirs{measured}. {record['note']}".strip()
    if "one_command" in record:
        closing += f"\n\n{without_a_teacher(record['one_command'])}"
    return (
        f"{opening} trained it on {images:,} images, in {hours:.1f} hours ({machines}):\n\n"
        f"```\n{commands}\n```\n\n{closing}"
    )


def write_shipped_card(name: str) -> None:
    """From the record and the weights alone."""
    record = read_json(CARDS / name / "record.json")
    tree = load_model(WEIGHTS / name)
    last = record["stages"][-1]
    metrics = {"data": last["data"], "settings": last["settings"], "final": record["final"]}
    title = f"`{name}`: a neural tree for {DATA_TITLES[preset_of(name)]}"
    card = write_card(tree, class_names(tree), metrics, source=name, title=title, made=how_it_was_made(record))
    (CARDS / name / "README.md").write_text(card, encoding="utf-8")
    (CARDS / name / PICTURE).write_text(draw(tree), encoding="utf-8")


def regroup(name: str) -> None:
    """From the tree's own weights and counts."""
    tree: Any = load_model(WEIGHTS / name)
    config = read_json(WEIGHTS / name / "config.json")
    config["model_args"]["hierarchy"] = branch_groups(tree, tree.class_traffic).to_json()
    write_json(WEIGHTS / name / "config.json", config)

    record = read_json(CARDS / name / "record.json")
    record["final"] = {key: value for key, value in record["final"].items() if not key.startswith("group_")}
    write_json(CARDS / name / "record.json", record)


def preset_of(name: str) -> str:
    return name.partition(".")[2].rpartition("_")[2]


@torch.no_grad()
def recorded_outputs(tree: Any) -> dict[str, torch.Tensor]:
    """On smooth noise, of which some goes to each leaf."""
    channels, *size = resolve_model_data_config(tree)["input_size"]
    noise = torch.randn(128, channels, 4, 4, generator=torch.Generator().manual_seed(0))
    images = F.interpolate(noise, size, mode="bicubic").half()
    trace = tree.eval().trace(images.float())
    typical = trace.solver_reach.exp() + F.one_hot(trace.taken, len(tree.solvers))
    images = images[typical.topk(IMAGES_PER_LEAF, dim=0).indices.flatten()]
    outputs = {"images": images}
    for inference in INFERENCES:
        tree.set_inference(inference)
        outputs[inference] = tree(images.float())
    return outputs


def check_architecture(tree: Any, name: str) -> None:
    """A name without weights builds its default tag's shape. Another tag needs only the same mother."""
    architecture, _, tag = name.partition(".")
    named = timm.create_model(architecture, device="meta")
    if tree.model_args()["mother"] != named.model_args()["mother"]:
        raise SystemExit(f"The tree does not have the mother of {architecture}.")
    same = (tree.blueprint, tree.sender_kind, tree.topology) == (named.blueprint, named.sender_kind, named.topology)
    if tag == DEFAULT_TAG and not same:
        raise SystemExit(f"The tree does not have the width, senders and topology of {architecture}.")


def ship(settings: Settings) -> None:
    """Write the weights, the record, and the outputs that the tests compare."""
    name = settings.name
    architecture = name.partition(".")[0]
    data = settings.data or preset_of(name)
    cards = CARDS / name
    stages = [stage(run, preset_of(name)) for run in settings.runs]
    started_from = {stages[0]["settings"].get("init"), *stages[0]["settings"].get("members", ())}
    own_names = {name, architecture} if name.endswith(f".{DEFAULT_TAG}") else {name}
    if started_from & own_names:
        stages = read_json(cards / "record.json")["stages"] + stages
    tree = load_model(settings.runs[-1], inference="multi_path")
    check_architecture(tree, name)
    tree.pretrained_cfg["architecture"] = architecture

    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "tree")
        save_model(tree.half(), folder, readable(class_names(tree)), resolve_model_data_config(tree), "")
        final = evaluate(folder, data, split="test", precision=settings.precision)
        shipped = load_model(folder)
        record = {"format_version": 1, "final": final, "precision": settings.precision}
        record |= {"stages": stages, "note": settings.note}
        cards.mkdir(exist_ok=True)
        write_json(cards / "record.json", record)
        save_file(recorded_outputs(shipped), cards / "outputs.safetensors")
        shutil.copytree(folder, WEIGHTS / name, ignore=shutil.ignore_patterns("README.md", PICTURE), dirs_exist_ok=True)


def main(settings: Settings) -> None:
    if settings.runs:
        ship(settings)
    if settings.regroup:
        regroup(settings.name)
    if settings.one_command:
        path = CARDS / settings.name / "record.json"
        write_json(path, read_json(path) | {"one_command": stage(settings.one_command, preset_of(settings.name))})
    write_shipped_card(settings.name)


if __name__ == "__main__":
    main(tyro.cli(Settings))
