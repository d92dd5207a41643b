"""Make a run's tree one of the package's pretrained models, with its card and its record.

    python recipes/ship.py sebow_a_vgg13.cifar10 runs/a-taught --data cifar10

It replaces the weights of that name. The figures on the card are measured anew, from the fp16 weights that ship.
"""

import shutil
from collections import defaultdict
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
import torch.nn.functional as F
import tyro
from safetensors.torch import save_file
from timm.data import resolve_model_data_config
from torch import nn

from timm_sebow import evaluate
from timm_sebow.benchmark.fitting import sample
from timm_sebow.config.base import command_line, show
from timm_sebow.config.training import TrainingConfig
from timm_sebow.data.sources import CREDITS, PRESETS, load_data
from timm_sebow.files import read_json, write_json
from timm_sebow.hub.card import write_card
from timm_sebow.hub.loading import load_model
from timm_sebow.hub.saving import save_model
from timm_sebow.models.labels import class_names
from timm_sebow.models.shipped import WEIGHTS
from timm_sebow.models.tree import INFERENCES
from timm_sebow.runs.folder import RunFolder

RECORDS = Path(__file__).parents[1] / "records"
IMAGES_PER_LEAF = 2
FILTER_IMAGES, IDLE = 256, 0.1


@dataclass(frozen=True)
class Settings:
    """Ship a trained tree inside the package."""

    name: tyro.conf.Positional[str]
    """<architecture>.<tag>. The tag ends with the name of the data's preset, after a _ if there is more to it."""
    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The runs that led to the tree, in order. Each started from the one before, and the first perhaps from the
    weights that are replaced."""
    data: str
    """Where the data is."""
    note: str = ""
    """For the card: what the runs do not record, such as which search found a given topology."""


def stage(run: Path, preset: str) -> dict[str, Any]:
    """A run's record, with the preset's name in place of a path to its data."""
    folder = RunFolder(run)
    metrics, requested = read_json(folder.metrics), read_json(folder.record)["requested"]
    defaults = {field.name: field.default for field in fields(TrainingConfig)}
    typed = {name: value for name, value in requested.items() if value != defaults.get(name) or name == "seed"}
    flags = {"data": preset} | typed | {"output": f"runs/{run.name}"}
    command = f"sebow {metrics['job']} {command_line(flags)}"
    if (merging := run / "merging.json").exists():
        given = {name: value for name, value in read_json(merging).items() if name != "threads"}
        command = f"python recipes/merging.py {command_line(given | {'data': preset, 'output': flags['output']})}"
        metrics["settings"] |= {"width": given["width"], "members": given["members"], "init": None}
        metrics["requested"] |= {"init": None}
    if (teaching := run / "teaching.json").exists():
        given = {name: value for name, value in read_json(teaching).items() if name != "threads" and value is not False}
        command = f"python recipes/teaching.py {command_line(given | {'data': preset, 'output': flags['output']})}"
        for each in ("settings", "requested"):
            metrics[each] |= {"init": given["init"]}
    data = {"name": PRESETS[preset][0], "credit": CREDITS[PRESETS[preset][0]]}
    return {"command": command} | metrics | {"settings": metrics["settings"] | {"data": preset}, "data": data}


def minutes(record: dict[str, Any]) -> float:
    return float(sum(epoch["seconds"] for epoch in record["curves"])) / 60


def history(stages: list[dict[str, Any]], note: str) -> str:
    lines = ["## Stages", "", "Each stage starts from the one before, widened where its `--width` is larger.", ""]
    if any("members" in each["settings"] for each in stages):
        lines[2] += " One that merges starts from its `--members`, and learns from their ensemble."
    lines += ["| stage | width | epochs | minutes | accuracy, single-path |", "|---" * 5 + "|"]
    width = None
    for number, each in enumerate(stages, start=1):
        settings = each["settings"]
        width = settings["width"] or width
        search = f"{settings['search_epochs']} to search, " if "selection" in each else ""
        lines.append(
            f"| {number} | {show(width)} | {search}{settings['epochs']} | {minutes(each):.0f} "
            f"| {each['final']['accuracy_single_path']:.2%} ({each['final']['split']}) |"
        )
    remarks = "The first stage's early epochs see smaller images. " * bool(stages[0]["recipe"]["small_images"])
    remarks += f"The weights are stored in fp16, and the results above are theirs. {note}"
    return "\n".join([*lines, "", "```", *(each["command"] for each in stages), "```", "", remarks.strip(), "", ""])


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


@torch.no_grad()
def filter_shares(tree: Any, images: torch.Tensor) -> torch.Tensor:
    """For each filter: how much it moves the layers that read it, over what its layer's median filter does."""
    moved: dict[torch.Tensor, Any] = defaultdict(int)

    def read(layer: Any, given: tuple[torch.Tensor]) -> None:
        (x,) = given
        if x is not images:
            moved[x] += x.transpose(0, 1).flatten(1).var(1) * layer.weight.transpose(0, 1).flatten(1).square().sum(1)

    layers = [*tree.learners.modules(), *(each for each in tree.senders.modules() if tree.sender_kind == "conv")]
    readers = [layer for layer in (*layers, *tree.solvers.values()) if isinstance(layer, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_pre_hook(read) for layer in readers]
    tree.eval().trace(images)
    for hook in hooks:
        hook.remove()
    return torch.cat([(each / each.median()).sqrt() for each in moved.values()])


def main(settings: Settings) -> None:
    architecture, tag = settings.name.split(".")
    preset = tag.rpartition("_")[2]
    weights, records = WEIGHTS / settings.name, RECORDS / settings.name
    stages = [stage(run, preset) for run in settings.runs]
    if {stages[0]["settings"].get("init"), *stages[0]["settings"].get("members", ())} & {settings.name, architecture}:
        stages = read_json(records / "record.json")["stages"] + stages
    tree: Any = load_model(str(settings.runs[-1]))
    named = timm.create_model(architecture, device="meta")
    if (tree.blueprint, tree.sender_kind, tree.topology) != (named.blueprint, named.sender_kind, named.topology):
        raise SystemExit(f"The tree does not have the mother, width, senders and topology of {architecture}.")
    tree.pretrained_cfg["architecture"] = architecture

    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "tree")
        save_model(tree.half(), folder, class_names(tree), resolve_model_data_config(tree), "")
        final = evaluate(folder, settings.data, split="test")
        images = sample(shipped := load_model(folder), load_data(settings.data).splits["train"], FILTER_IMAGES)
        shares = filter_shares(shipped, images)
        idle = (
            f"Of its {len(shares):,} filters, {int((shares < IDLE).sum())} move the next layer less than {IDLE:.0%} as "
            "much as their layer's median filter does."
        )
        last = {key: value for key, value in stages[-1].items() if key != "before"}
        card = write_card(tree, class_names(tree), last | {"final": final}, source=settings.name)
        card = card.replace("## Use\n", history(stages, f"{settings.note} {idle}".strip()) + "## Use\n", 1)
        (folder / "README.md").write_text(card, encoding="utf-8")
        write_json(records / "record.json", {"format_version": 1, "final": final, "stages": stages})
        save_file(recorded_outputs(shipped), records / "outputs.safetensors")
        shutil.copytree(folder, weights, dirs_exist_ok=True)


if __name__ == "__main__":
    main(tyro.cli(Settings))
