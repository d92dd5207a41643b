"""Go on training a VGG tree under an ensemble of teachers, for the cost of one.

    python recipes/teaching.py --data cifar10 --init A --teachers B C --epochs 4 --lr 0.01 --output runs/taught

The teachers share each batch out, and each sees half of its share mirrored. The student thus learns their mean answer.
"""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import tyro
from merging import SEED, VALIDATION_SHARE, Ensemble, calibrated, sample, steps
from torch import Tensor, nn

import timm_sebow
from timm_sebow.data.pictures import data_config
from timm_sebow.files import write_json
from timm_sebow.machine import keep_freed_memory
from timm_sebow.runs.saved.loading import load_model
from timm_sebow.sebow.network import node_key

FILTER_IMAGES = 256


@dataclass(frozen=True)
class Settings:
    """Teach a trained tree."""

    data: str
    init: str
    teachers: tuple[str, ...]
    epochs: int
    lr: float
    output: Path
    mixup: float = 0.5
    cutout: int = 10
    freeze_root: bool = False
    """Leave the root as it is. It is most of a wide tree's cost, and the first part to settle."""
    renew: float = 0.0
    """Start those filters afresh that do less than this share of the work of their layer's median filter."""
    split: bool = False
    """Make each of those a twin of a busy filter. With random weights they take far longer to find work."""
    threads: int | None = None


class Turns(Ensemble):
    def forward(self, images: Tensor) -> Tensor:
        turns = list(product(self.members, ((), (3,))))
        shares = zip(turns, images.tensor_split(len(turns)), strict=True)
        return torch.cat([member(share.flip(axes)) for (member, axes), share in shares])


def links(tree: Any, node: tuple[int, int] = (0, 0)) -> Iterator[tuple[Any, list[Any]]]:
    """Each convolution with what follows it, and the layers that read its output."""
    key = node_key(node)
    children = tree.topology.children(node)
    last = [tree.learners[s][j][0] for s, j in children] or [tree.solvers[key]]
    chains = [(steps(tree.learners[node[0]][node[1]]), last)]
    if key in tree.senders and tree.sender_kind == "conv":
        chains.append((steps(tree.senders[key].features), [tree.senders[key].fc]))
        last.append(chains[1][0][0][0])
    for chain, readers in chains:
        yield from zip(chain, [*([step[0]] for step in chain[1:]), readers], strict=True)
    for child in children:
        yield from links(tree, child)


def renew(tree: Any, images: Tensor, share: float, split: bool = False) -> int:
    """Give each idle filter new weights, so that it can learn again, and the tree answers as it did."""
    seen: dict[nn.Module, Tensor] = {}
    pairs = list(links(tree))
    count = 0
    hooks = [readers[0].register_forward_pre_hook(lambda layer, x: seen.update({layer: x[0]})) for _, readers in pairs]
    tree.eval().trace(images)
    for hook in hooks:
        hook.remove()
    for step, readers in pairs:
        x = seen[readers[0]].transpose(0, 1).flatten(1)
        gain = sum(reader.weight.transpose(0, 1).flatten(1).square().sum(1) for reader in readers)
        moved = (x.var(1) * gain).sqrt()
        idle = moved < share * moved.median()
        count += int(idle.sum())
        for reader in readers:
            if reader.bias is not None:  # Otherwise a BatchNorm follows, and takes the mean away.
                reader.bias += reader.weight[:, idle].transpose(0, 1).unsqueeze(2).flatten(2).sum(2).T @ x[idle].mean(1)
            reader.weight[:, idle] = 0
        if split:
            twin(step, readers, idle, moved.topk(int(idle.sum())).indices)
        else:
            step[0].weight[idle] = F.normalize(torch.randn_like(step[0].weight[idle]), dim=(1, 2, 3))  # type: ignore[arg-type]
            for weight in list(step.parameters())[1:]:
                weight[idle] = weight[~idle].median()
    return count


def twin(step: Any, readers: list[Any], idle: Tensor, busy: Tensor) -> None:
    """Each weight that read a busy filter reads one of the twins, by lot. So they get different gradients, and part."""
    for weight in step.state_dict().values():
        if weight.ndim:
            weight[idle] = weight[busy]
    for reader in readers:
        read = reader.weight[:, busy]
        moved = read * (torch.rand_like(read) < 0.5)
        reader.weight[:, idle] = moved
        reader.weight[:, busy] = read - moved


def main(settings: Settings) -> None:
    torch.set_num_threads(settings.threads or torch.get_num_threads())
    torch.manual_seed(SEED)
    tree: Any = load_model(settings.init)
    with torch.no_grad():
        (images, _), held_out = sample(settings.data, data_config(tree))
        teacher = Turns([calibrated(name, load_model(name), *held_out) for name in settings.teachers])
        if settings.renew:
            print(f"Renewed {renew(tree, images[:FILTER_IMAGES], settings.renew, settings.split)} filters.", flush=True)
    tree.learners[0].requires_grad_(not settings.freeze_root)
    timm_sebow.train(
        settings.data,
        init=tree,
        teacher=teacher,
        epochs=settings.epochs,
        lr=settings.lr,
        batch_size=256,
        cutout=settings.cutout,
        mixup=settings.mixup,
        seed=SEED,
        validation_share=VALIDATION_SHARE,
        threads=settings.threads,
        output=settings.output,
    )
    write_json(settings.output / "teaching.json", asdict(settings) | {"output": str(settings.output)})


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("timm_sebow").setLevel(logging.INFO)
    keep_freed_memory()
    main(tyro.cli(Settings))
