"""A tree against the classifier that it stands in for, on images that its fit has not seen."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from ..api import fit
from ..core.costs import measure
from ..data.batches import CPU
from ..data.pictures import data_config
from ..data.splits import Data, Split
from ..looks.agreement import lowest_safe
from ..looks.backbones import Look
from ..looks.candidates import Reading
from ..looks.cascade import route
from ..looks.model import LookTree
from ..looks.policy import POLICY
from ..progress import say
from ..runs.saved.loading import load_model
from ..runs.saved.saving import save_model
from ..training.runtime import place
from .rivals import Rivals
from .settings import BenchmarkConfig
from .timing import Ratio, images_to_time, onnx_timer, outputs, split_to_test_on, take_turns

TEACHER = "resnet50.a1_in1k@160"
TEACHER_SHARE = 1 / 3
MOST_UNLABELLED = 1000
DRAWS = 200
TIMED_IMAGES = 160


def tree_against_teacher(config: BenchmarkConfig, data: Data, scratch: Path) -> Iterator[Ratio]:
    """A third of the training split makes the teacher, and the fit gets the rest without labels. On the CPU."""
    test = split_to_test_on(data)
    rest, labelled = data.splits["train"].hold_out(TEACHER_SHARE, seed=0)
    unlabelled = rest.images.shuffle(seed=0, keep_in_memory=True).take(min(MOST_UNLABELLED, len(rest)))

    look = Look.resolve(TEACHER)
    tuned = Rivals(labelled, test, len(data.class_names), whole=False, flip=True).fine_tuned_model(look, seed=0)
    save_model(tuned, scratch / "teacher", data.class_names, Reading(whole=False).data_config(look), "")
    teacher = load_model(scratch / "teacher").eval()
    result = fit(unlabelled, teacher=scratch / "teacher", looks=config.looks, device="cpu")
    say(str(result))
    tree = cast(LookTree, result.model)
    yield from compare_answers(tree, teacher, test, len(unlabelled))

    images = images_to_time(data, TIMED_IMAGES)
    teacher_ms, tree_ms = take_turns([onnx_timer(teacher, images), onnx_timer(tree, images)], config.rounds)
    yield Ratio("time in onnxruntime at batch 1, the teacher over the tree", "ms an image", teacher_ms, tree_ms)


@torch.no_grad()
def compare_answers(tree: LookTree, teacher: nn.Module, test: Split, fitted_images: int) -> Iterator[Ratio]:
    """`fitted_images` is the number of images on which the tree's promise of agreement rests."""
    logits = tree.logits_by_look(
        outputs(place(tree, CPU).embed, data_config(tree), test)
    )  # Each look's [N, K]. The last look is the teacher.
    output, taken = route(logits, tree.layout, tree.threshold, tree.hold)
    ours = output.argmax(1)
    theirs = logits[-1].argmax(1)
    labels = torch.tensor(test.labels)

    name = f"agreement on {len(test):,} new images, over the default promise"
    yield Ratio(name, "%", [_percent(ours == theirs)], [100 * POLICY.agreement])
    yield Ratio("accuracy, the tree over the teacher", "%", [_percent(ours == labels)], [_percent(theirs == labels)])
    macs = float(_path_macs(tree)[taken].mean())
    yield Ratio("MACs, the teacher over the tree", "million", [float(_path_macs(teacher)) / 1e6], [macs / 1e6])
    name = f"promises broken in {DRAWS} draws of {fitted_images:,} images, over a tenth"
    yield Ratio(name, "draws", [_broken_promises(tree, logits, fitted_images)], [DRAWS / 10])


def _path_macs(model: nn.Module) -> Tensor:
    return torch.tensor([path.macs for path in measure(model, data_config(model)["input_size"])[1]]).double()


def _percent(flags: Tensor) -> float:
    return 100 * float(flags.double().mean())


def _broken_promises(tree: LookTree, logits: list[Tensor], images: int) -> int:
    """The test images stand for all images. Each draw from them makes a promise, which they all then judge."""
    teachers = logits[-1].argmax(1)
    routed = (route(logits, tree.layout, threshold, tree.hold)[0] for threshold in POLICY.teacher_thresholds)
    agrees = torch.stack([output.argmax(1) == teachers for output in routed]).double()
    broken = 0
    for rows in torch.randint(len(teachers), (DRAWS, images), generator=torch.Generator().manual_seed(0)):
        chosen = lowest_safe(agrees[:, rows].mean(1).tolist(), images, POLICY.agreement)
        broken += float(agrees[chosen].mean()) < POLICY.agreement
    return broken
