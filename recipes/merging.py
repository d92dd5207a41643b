"""Merge trained VGG trees of one topology into a tree of any width, and train it with all of them as its teacher.

    python recipes/merging.py --data cifar10 --members runs/a runs/b --width 144 --epochs 6 --lr 0.01 --output runs/both

Side by side, the members' filters are a wide tree that answers as their ensemble does. Layer by layer, the filters that
the others can best stand in for are dropped, and the next layer is refitted to make up for them.
"""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn

import timm_sebow
from timm_sebow.config.shared import DataConfig
from timm_sebow.core.calibration import best_inverse_temperature, log_loss
from timm_sebow.core.labels import class_names
from timm_sebow.data.augmentation import Request
from timm_sebow.data.batches import open_sets
from timm_sebow.data.pictures import data_config
from timm_sebow.data.sources import load_data
from timm_sebow.files import write_json
from timm_sebow.input_config import InputConfig
from timm_sebow.machine import keep_freed_memory
from timm_sebow.runs.inputs import with_validation
from timm_sebow.runs.saved.loading import load_model
from timm_sebow.runs.saved.saving import save_model
from timm_sebow.sebow.network import node_key
from timm_sebow.training.cpu_kernels import CpuKernels
from timm_sebow.training.runtime import Normalizer, place

# Give the members the same, so that none of them has trained on a validation image.
SEED = 0
VALIDATION_SHARE = 0.02
SAMPLE = 2500
PLACES = 40_000
RIDGE = 0.01
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Settings:
    """Merge trees, and train the result."""

    data: str
    members: tuple[str, ...]
    width: tuple[int, ...]
    output: Path
    epochs: int = 0
    """With none, the trees are only merged, into the folder beside --output whose name ends in -merged."""
    lr: float = 0.01
    teachers: tuple[str, ...] | None = None
    """Default: the members."""
    threads: int | None = None


class Ensemble(nn.Module):
    def __init__(self, members: Sequence[Any]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.pretrained_cfg = members[0].pretrained_cfg
        self.num_classes = members[0].num_classes

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images) for member in self.members]).mean(0)


def damped(gram: Tensor) -> Tensor:
    return gram.double() + (RIDGE * gram.double().diagonal().mean() + 1e-12) * torch.eye(len(gram))


def ridge(x: Tensor, wanted: Tensor, start: Tensor) -> Tensor:
    """The weight [K, D] that maps `x` [n, D] to `wanted` [n, K], and keeps to `start` where they leave it open."""
    return start + torch.linalg.solve(damped(x.T @ x), (x.T @ (wanted - x @ start.T)).double()).T.to(start)


def need(seen: Tensor, weight: Tensor) -> Tensor:
    """For each channel of `seen` [n, C]: the share of the output of `weight` [K, C] that is lost once it has gone.

    One by one, the channel goes whose loss the rest make up for best (Hassibi and Stork's Optimal Brain Surgeon).
    """
    inverse = damped(seen.T.cov()).inverse()
    use = (weight.T @ weight).double()
    gone = use.new_zeros(len(use), dtype=torch.bool)
    lost = use.new_zeros(len(use))
    total = 0.0
    for _ in range(len(use)):
        cost, channel = (use.diagonal() / inverse.diagonal()).masked_fill(gone, torch.inf).min(0)
        stand_ins = inverse[channel] / inverse[channel, channel]
        inverse.addr_(inverse[channel].clone(), stand_ins, alpha=-1)
        shared = use[channel] - use[channel, channel] / 2 * stand_ins
        use.addr_(shared, stand_ins, alpha=-1).addr_(stand_ins, shared, alpha=-1)
        total += max(0.0, float(cost))
        gone[channel] = True
        lost[channel] = total
    return (lost / max(total, 1e-30)).float()


def run(layers: Any, x: Tensor) -> Tensor:
    with CpuKernels():
        return torch.cat([layers(part.clone()) for part in x.split(64)])


def patches(x: Tensor, side: int) -> Tensor:
    """Maps [B, C, H, W] -> [places, C × side²], at the same places for any number of channels."""
    count, _, height, width = x.shape
    places = torch.randperm(count * height * width, generator=torch.Generator().manual_seed(0))[:PLACES]
    image, row, column = torch.unravel_index(places, (count, height, width))
    windows = F.pad(x, (side // 2,) * 4).unfold(2, side, 1).unfold(3, side, 1)
    return windows[image, :, row, column].flatten(1)


@dataclass
class Maps:
    """The sample at one depth: in each member, and in the new tree, whose channels stand for those `kept` of theirs."""

    theirs: list[Tensor]
    ours: Tensor
    kept: Tensor


def steps(layers: nn.Sequential) -> list[nn.Sequential]:
    """Each convolution, with what follows it up to the next."""
    starts = [index for index, layer in enumerate(layers) if isinstance(layer, nn.Conv2d)]
    return [layers[start:stop] for start, stop in zip(starts, [*starts[1:], len(layers)], strict=True)]


def reading(step: Any) -> Tensor:
    """What a step or a linear layer makes of each of its input channels: [outputs, C]."""
    if isinstance(step, nn.Linear):
        return step.weight - step.weight.mean(0)
    gain = 1 if isinstance(step[1], nn.ReLU) else step[1].weight / (step[1].running_var + step[1].eps).sqrt()
    return (step[0].weight.permute(2, 3, 1, 0) * gain).transpose(2, 3).flatten(0, 2)


def merge_step(new: Any, old: Sequence[Any], readers: Sequence[Sequence[Any]], given: Maps) -> Maps:
    outputs = [run(step, x) for step, x in zip(old, given.theirs, strict=True)]
    weights = torch.block_diag(*(torch.cat(list(map(reading, own))) for own in readers))
    pooled = isinstance(readers[0][0], nn.Linear)
    seen = torch.cat([x.mean((2, 3)) if pooled else patches(x, 1) for x in outputs], 1)
    kept = need(seen, weights).topk(len(new[0].weight)).indices.sort().values

    filters = [step[0].weight for step in old]
    wanted = torch.cat([patches(x, 3) @ bank.flatten(1).T for x, bank in zip(given.theirs, filters, strict=True)], 1)
    if given.ours is given.theirs[0]:  # All read the image.
        weight = torch.cat(filters)[kept].flatten(1)
    else:
        side_by_side = torch.block_diag(*(bank.flatten(1) for bank in filters)).unflatten(1, (-1, 9))
        weight = ridge(patches(given.ours, 3), wanted[:, kept], side_by_side[kept][:, given.kept].flatten(1))
    # Muon holds filters at unit norm. BatchNorm takes up the difference, and in a sender the next layer's fit does.
    length = weight.norm(dim=1)
    new[0].weight.copy_((weight / length[:, None]).view(new[0].weight.shape))
    if new[0].bias is not None:
        new[0].bias.copy_(torch.cat([step[0].bias for step in old])[kept] / length)
    else:
        sums = patches(given.ours, 3) @ new[0].weight.flatten(1).T
        new[1].running_mean.copy_(sums.mean(0))
        new[1].running_var.copy_(sums.var(0))
        for name in ("weight", "bias"):
            getattr(new[1], name).copy_(torch.cat([getattr(step[1], name) for step in old])[kept])
    return Maps(outputs, run(new, given.ours), kept)


def merge_layers(new: Any, old: Sequence[Any], last_readers: Sequence[Sequence[Any]], maps: Maps) -> Maps:
    theirs = list(zip(*map(steps, old), strict=True))
    readers = [*([[step] for step in following] for following in theirs[1:]), last_readers]
    for arguments in zip(steps(new), theirs, readers, strict=True):
        maps = merge_step(*arguments, maps)
    return maps


def merge_linear(new: Any, old: Sequence[Any], maps: Maps) -> None:
    logits = torch.stack([layer(x.mean((2, 3))) for layer, x in zip(old, maps.theirs, strict=True)]).mean(0)
    x = maps.ours.mean((2, 3))
    start = torch.cat([layer.weight for layer in old], 1)[:, maps.kept] / len(old)
    new.weight.copy_(ridge(x - x.mean(0), logits - logits.mean(0), start))
    new.bias.copy_(logits.mean(0) - new.weight @ x.mean(0))


def merge(members: Sequence[Any], width: Sequence[int], images: Tensor) -> Any:
    first = members[0]
    shape = {"mother": first.blueprint.mother, "topology": first.topology.parents, "img_size": images.shape[2]}
    tree = place(timm.create_model("sebow_tree", **shape, width=list(width), num_classes=first.num_classes), CPU).eval()

    def descend(node: tuple[int, int], maps: Maps) -> None:
        section, index = node
        key = node_key(node)
        children = tree.topology.children(node)
        readers = [
            [steps(member.learners[s][j])[0] for s, j in children] or [member.solvers[key]] for member in members
        ]
        learners = [member.learners[section][index] for member in members]
        maps = merge_layers(tree.learners[section][index], learners, readers, maps)
        if key in tree.senders:
            senders = [member.senders[key] for member in members]
            last = [sender.fc for sender in senders]
            features = [sender.features for sender in senders]
            hidden = merge_layers(tree.senders[key].features, features, [[layer] for layer in last], maps)
            merge_linear(tree.senders[key].fc, last, hidden)
        if key in tree.solvers:
            merge_linear(tree.solvers[key], [member.solvers[key] for member in members], maps)
        for child in children:
            descend(child, maps)

    descend((0, 0), Maps([images] * len(members), images, torch.arange(images.shape[1])))
    return tree


def sample(source: str, config: InputConfig) -> list[tuple[Tensor, Tensor]]:
    """Some training images, and the validation images, each with their labels."""
    data = with_validation(load_data(source), DataConfig(seed=SEED, validation_share=VALIDATION_SHARE))
    splits = data.splits
    some = torch.randperm(len(splits["train"]), generator=torch.Generator().manual_seed(SEED)) < SAMPLE
    data = replace(data, splits={"train": splits["train"].select(some.numpy()), "validation": splits["validation"]})
    sets = open_sets(data, config, 0, False).values()
    whole = [next(images.batches([Request(torch.arange(len(images)))])) for images in sets]
    return [(Normalizer(config, CPU)(pixels), labels) for pixels, labels in whole]


def calibrated(title: str, tree: Any, images: Tensor, labels: Tensor) -> Any:
    """So that each member has the same say."""
    place(tree, CPU).eval().set_inference("single_path")
    output = run(tree, images)
    inverse_temperature = best_inverse_temperature(output, labels, most=5, score=log_loss)
    for solver in tree.solvers.values():
        solver.scale_logits(inverse_temperature)
    right = (output.argmax(1) == labels).float().mean()
    loss = F.cross_entropy(inverse_temperature * output, labels)
    print(f"{title}: validation {right:.1%}, log loss {loss:.4f}", flush=True)
    return tree


def main(settings: Settings) -> None:
    torch.set_num_threads(settings.threads or torch.get_num_threads())
    start = settings.output.with_name(f"{settings.output.name}-merged")
    teachers = settings.teachers or settings.members
    with torch.no_grad():
        trees: dict[str, Any] = {name: load_model(name) for name in (*settings.members, *teachers)}
        config = data_config(trees[teachers[0]])
        names = class_names(trees[teachers[0]])
        (images, _), held_out = sample(settings.data, config)
        trees = {name: calibrated(name, tree, *held_out) for name, tree in trees.items()}
        if not start.exists():
            merged = merge([trees[name] for name in settings.members], settings.width, images)
            save_model(calibrated("merged", merged, *held_out), start, names, config, "")
    if settings.epochs:
        timm_sebow.train(
            settings.data,
            init=str(start),
            teacher=Ensemble([trees[name] for name in teachers]),
            epochs=settings.epochs,
            lr=settings.lr,
            batch_size=256,
            cutout=10,
            mixup=0.2,
            seed=SEED,
            validation_share=VALIDATION_SHARE,
            threads=settings.threads,
            output=settings.output,
        )
        write_json(settings.output / "merging.json", asdict(settings) | {"output": str(settings.output)})


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("timm_sebow").setLevel(logging.INFO)
    keep_freed_memory()
    main(tyro.cli(Settings))
