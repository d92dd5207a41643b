"""The mother's part in a run: she gives the learners their weights, and may be fine-tuned first to teach them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..data.batches import Request
from ..mothers import inherit, pretrained_mother
from ..training.loop import Curve, Trainer, derive_seed
from ..training.runtime import Normalizer
from .plan import Plan

# Narrowed layers are refitted on this many pixels of training images, but on no fewer images than the minimum.
SAMPLE_PIXELS = 512 * 64 * 64
MIN_SAMPLE = 64


def load_mother(plan: Plan) -> Any:
    return pretrained_mother(plan.settings["mother"], plan.settings["img_size"], num_classes=plan.model["num_classes"])


def train_teacher(trainer: Trainer, plan: Plan) -> Curve:
    """Fine-tune her for half the tree's epochs, and make her the trainer's teacher."""
    torch.manual_seed(derive_seed(trainer.seed, "teacher weights"))
    mother = load_mother(plan)
    curve = trainer.fit("teacher", mother, replace(plan.recipe, epochs=max(1, plan.recipe.epochs // 2), distill=0.0))
    trainer.teacher = mother.eval()
    return curve


def start_from_mother(trainer: Trainer, plan: Plan, network: Any) -> None:
    """From the teacher if there is one, as she knows the data already."""
    mother = load_mother(plan) if trainer.teacher is None else trainer.teacher.cpu()
    inherit(network, mother, _sample(trainer, plan.settings["img_size"]))


def _sample(trainer: Trainer, img_size: int) -> Tensor:
    images = trainer.sets["train"]
    shuffle = torch.Generator().manual_seed(derive_seed(trainer.seed, "sample"))
    rows = torch.randperm(len(images), generator=shuffle)[: max(MIN_SAMPLE, SAMPLE_PIXELS // img_size**2)]
    ((pixels, _),) = images.batches([Request(rows)])
    return Normalizer(trainer.config, torch.device("cpu"))(pixels)
