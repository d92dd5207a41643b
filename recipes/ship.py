"""Make a run's tree one of the package's pretrained models, with its card and its record.

    python recipes/ship.py sebow_a_vgg13.cifar10 runs/a-narrow runs/a --data cifar10

The figures on the card are measured anew, from the fp16 weights that ship.
"""

import shutil
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
import torch.nn.functional as F
import tyro
from safetensors.torch import load_file, save_file
from timm.data import resolve_model_data_config

from timm_sebow.config.base import command_line, show
from timm_sebow.config.models import EvaluateConfig
from timm_sebow.config.runs import TrainingConfig
from timm_sebow.data.sources import CREDITS, PRESETS
from timm_sebow.files import read_json, write_json
from timm_sebow.hub.card import PICTURE, write_card
from timm_sebow.hub.loading import load_model
from timm_sebow.hub.saving import save_model
from timm_sebow.models.labels import class_names
from timm_sebow.models.shipped import WEIGHTS
from timm_sebow.models.tree import INFERENCES
from timm_sebow.runs.evaluate import run_evaluation
from timm_sebow.runs.folder import RunFolder

CARDS = Path(__file__).parents[1] / "hub_cards"
IMAGES_PER_LEAF = 2


@dataclass(frozen=True)
class Settings:
    """Ship a trained tree inside the package."""

    name: tyro.conf.Positional[str]
    """<architecture>.<tag>. The tag ends with the name of the data's preset, after a _ if there is more to it."""
    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The runs that led to the tree, in order. Each after the first started from the one before."""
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
    data = {"name": PRESETS[preset][0], "credit": CREDITS[PRESETS[preset][0]]}
    return {"command": command} | metrics | {"settings": metrics["settings"] | {"data": preset}, "data": data}


def minutes(record: dict[str, Any]) -> float:
    return float(sum(epoch["seconds"] for epoch in record["curves"])) / 60


def history(stages: list[dict[str, Any]], note: str) -> str:
    lines = ["## Stages", "", "Each stage starts from the one before, widened where its `--width` is larger.", ""]
    lines += ["| stage | width | epochs | minutes | accuracy, single-path |", "|---" * 5 + "|"]
    for number, each in enumerate(stages, start=1):
        settings = each["settings"]
        search = f"{settings['search_epochs']} to search, " if "selection" in each else ""
        lines.append(
            f"| {number} | {show(settings['width'])} | {search}{settings['epochs']} | {minutes(each):.0f} "
            f"| {each['final']['accuracy_single_path']:.2%} ({each['final']['split']}) |"
        )
    remarks = "The first stage's early epochs see smaller images. "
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


def main(settings: Settings) -> None:
    architecture, tag = settings.name.split(".")
    preset = tag.rpartition("_")[2]
    weights, cards = WEIGHTS / settings.name, CARDS / settings.name
    if weights.exists() or cards.exists():
        raise SystemExit(f"{settings.name} is shipped already. To replace it, delete {weights} and {cards}.")
    stages = [stage(run, preset) for run in settings.runs]
    tree: Any = load_model(str(settings.runs[-1]))
    named = timm.create_model(architecture, device="meta")
    if (tree.blueprint, tree.sender_kind, tree.topology) != (named.blueprint, named.sender_kind, named.topology):
        raise SystemExit(f"The tree does not have the mother, width, senders and topology of {architecture}.")
    tree.pretrained_cfg["architecture"] = architecture

    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "tree")
        save_model(tree, folder, class_names(tree), resolve_model_data_config(tree), "")
        state = load_file(folder / "model.safetensors")
        halved = {name: value.half() if value.is_floating_point() else value.clone() for name, value in state.items()}
        save_file(halved, folder / "model.safetensors")
        final = run_evaluation(EvaluateConfig(model=str(folder), data=settings.data, split="test"))

        longest = max(stages, key=minutes)
        card = write_card(tree, class_names(tree), longest | {"final": final}, source=settings.name)
        card = card.replace("## Use\n", history(stages, settings.note) + "## Use\n", 1)
        write_json(cards / "record.json", {"format_version": 1, "final": final, "stages": stages})
        save_file(recorded_outputs(load_model(str(folder))), cards / "outputs.safetensors")
        shutil.move(folder / PICTURE, cards)
        for place in (folder, cards):
            (place / "README.md").write_text(card, encoding="utf-8")
        shutil.copytree(folder, weights)


if __name__ == "__main__":
    main(tyro.cli(Settings))
