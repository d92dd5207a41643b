"""A tree against the classifier that it stands in for, on images that its fit has not seen."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import torch
from accelerate import Accelerator
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..api import export, fit
from ..core.costs import measure
from ..data.pictures import Preprocessing, data_config
from ..data.sources import load_data
from ..data.splits import Data, Split
from ..errors import InputError
from ..looks.agreement import AGREEMENT, Outcome, Votes, make_promise, teacher_votes
from ..looks.backbones import Look
from ..looks.candidates import Reading
from ..looks.cascade import route
from ..looks.model import LookTree
from ..progress import say
from ..runs.matching import renumbered
from ..runs.saved.loading import load_model
from ..runs.saved.saving import save_model
from ..serving.onnx_files import session
from .exports import answers
from .images import sample
from .rivals import Rivals
from .settings import BenchmarkConfig
from .timing import Ratio, milliseconds, take_turns

TEACHER = "resnet50.a1_in1k@160"
TEACHER_SHARE = 1 / 3
BATCH_SIZE = 16
MOST_UNLABELLED = 1000
DRAWS = 200
TIMED = 160


def tree_against_teacher(config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    """A third of the training split makes the teacher, and the fit gets the rest without labels. On the CPU.

    Whatever is in `--folder` already is not made again, so a second run only repeats the timing.
    """
    data = load_data(config.data)
    if "test" not in data.splits:
        raise InputError("The teacher benchmark needs data with a test split.")
    rest, labelled = data.splits["train"].hold_out(TEACHER_SHARE, seed=0)
    unlabelled = rest.images.shuffle(seed=0, keep_in_memory=True).take(min(MOST_UNLABELLED, len(rest)))
    with TemporaryDirectory() as scratch:
        folder = config.folder or Path(scratch)
        if not (folder / "teacher").exists():
            _save_teacher(labelled, data, folder / "teacher")
        result = fit(
            unlabelled,
            teacher=folder / "teacher",
            looks=config.looks,
            tune=config.tune,
            output=folder / "run",
            device="cpu",
        )
        say(str(result))
        teacher = load_model(folder / "teacher").eval()
        tree = cast(LookTree, result.model)
        logits = _logits_by_look(tree, data.splits["test"], folder)
        yield from _compared(tree, teacher, logits, data.splits["test"])
        yield _simulated(tree, logits, len(unlabelled))
        yield _timed(tree, teacher, data.splits["test"], folder, config.rounds)


def in1k_against_resnet(config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    """`--data` has ImageNet's images, under the tree's names for their classes. `recipes/in1k.py` lists such."""
    data = load_data(config.data)
    tree = load_model("sebow_look_tree.in1k").eval()
    resnet = load_model(tree.looks[-1].mother).eval()
    split = next(data.splits[name] for name in ("test", "validation", "train") if name in data.splits)
    split = renumbered(split, data.class_names, tree)
    with TemporaryDirectory() as scratch:
        folder = config.folder or Path(scratch)
        yield from _compared(tree, resnet, _logits_by_look(tree, split, folder), split)
        yield _timed(tree, resnet, split, folder, config.rounds)


def _save_teacher(labelled: Split, data: Data, folder: Path) -> None:
    """It is made as the plain fine-tune of the `fit` benchmark is."""
    look = Look.resolve(TEACHER)
    rivals = Rivals(labelled, data.splits["test"], len(data.class_names), whole=False, flip=True)
    inputs = Reading(rivals.whole).data_config(look)
    save_model(rivals.fine_tuned_model(look, seed=0), folder, data.class_names, inputs, "")


def _batches(model: nn.Module, split: Split) -> Iterator[Tensor]:
    prepare = Preprocessing(data_config(model))
    for batch in split.images.iter(BATCH_SIZE):
        images = torch.stack([prepare(prepare.read(file)) for file in batch["image"]])
        yield images.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def _logits_by_look(tree: LookTree, split: Split, folder: Path) -> list[Tensor]:
    """Each solver's, for every image [n, K]."""
    path = folder / "logits.safetensors"
    if not path.exists():
        tree.to(memory_format=torch.channels_last)
        batches = [torch.stack(tree.logits_by_look(tree.embed(images))) for images in _batches(tree, split)]
        folder.mkdir(parents=True, exist_ok=True)
        save_file({"logits": torch.cat(batches, 1)}, path)
    return list(load_file(path)["logits"])


def _path_macs(model: nn.Module) -> Tensor:
    return torch.tensor([path.macs for path in measure(model, data_config(model)["input_size"])[1]]).double()


def _compared(tree: LookTree, teacher: nn.Module, logits: list[Tensor], split: Split) -> Iterator[Ratio]:
    output, taken = route(logits, tree.layout, tree.threshold, tree.hold)
    ours = output.argmax(1)
    theirs = logits[-1].argmax(1)
    labels = torch.tensor(split.labels)
    name = f"agreement on {len(split):,} new images, over the default promise"
    yield Ratio(name, "%", [_percent(ours == theirs)], [100 * AGREEMENT])
    yield Ratio("accuracy, the tree over the teacher", "%", [_percent(ours == labels)], [_percent(theirs == labels)])
    macs = float(_path_macs(tree)[taken].mean())
    yield Ratio("MACs, the teacher over the tree", "million", [float(_path_macs(teacher)) / 1e6], [macs / 1e6])


def _percent(flags: Tensor) -> float:
    return 100 * float(flags.double().mean())


def _simulated(tree: LookTree, logits: list[Tensor], images: int) -> Ratio:
    """The test images stand for all images. Each draw from them makes a promise, which they all then judge."""
    *costs, last = _path_macs(tree).diff(prepend=torch.zeros(1)).tolist()
    labels = logits[-1].argmax(1)
    looks = [Votes.of(own, labels, macs) for own, macs in zip(logits, costs, strict=False)]
    wirings = [wiring for length in (1, 2) for wiring in combinations(range(len(looks)), length)]
    broken = 0
    for rows in torch.randint(len(labels), (DRAWS, images), generator=torch.Generator().manual_seed(0)):
        drawn = [look.select(rows) for look in looks]
        teacher = teacher_votes(images, last)
        promise = make_promise(drawn, wirings, teacher, torch.arange(images), AGREEMENT, tree.num_classes)
        wired = [*(looks[place] for place in promise.wiring), teacher_votes(len(labels), last)]
        broken += Outcome.of(wired, promise.outcome.threshold).agreement < AGREEMENT
    return Ratio(
        f"promises broken in {DRAWS} draws of {images:,} images, over a tenth", "draws", [broken], [DRAWS / 10]
    )


def _timed(tree: LookTree, teacher: nn.Module, split: Split, folder: Path, rounds: int) -> Ratio:
    images = sample(tree, split, TIMED).contiguous()
    sides = []
    for model, path in ((teacher, folder / "teacher.onnx"), (tree, folder / "tree.onnx")):
        if not path.exists():
            export(model, path)
        sides.append(partial(milliseconds, partial(answers, session(path)), images, 1))
    theirs, ours = take_turns(sides, rounds)
    return Ratio("time in onnxruntime at batch 1, the teacher over the tree", "ms an image", theirs, ours)
