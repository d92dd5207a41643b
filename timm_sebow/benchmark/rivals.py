"""What a capable user does instead of `fit`: a linear probe on a big model, or a fine-tune of a small one.

Both are written as that user would write them, with none of `fit`'s steps.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from ..core.costs import run_counted
from ..core.held_out import class_weights
from ..core.probes import fit_probe
from ..data.pictures import Preprocessing, decode
from ..data.splits import Split
from ..looks.backbones import Look
from ..looks.candidates import Reading
from ..looks.mothers import pretrained_viewers
from ..training.runtime import Normalizer, place
from .images import CPU

BATCH_SIZE = 32
EPOCHS = 10


class Scored(NamedTuple):
    """A contestant on the test split. `seconds` are those of its training, without the test pass."""

    accuracy: float
    balanced_accuracy: float
    macs: int
    seconds: float


@dataclass(frozen=True)
class Rivals:
    """
    Args:
        whole: Whether they see the whole image, or its centre.
        flip: Whether the fine-tune mirrors images.
    """

    train: Split
    test: Split
    classes: int
    whole: bool
    flip: bool

    def probe(self, look: Look) -> Scored:
        """Ridge regression on a frozen model's last features, with its penalty chosen by cross-validation."""
        start = time.perf_counter()
        (backbone,) = pretrained_viewers([look])
        fitted = fit_probe(self._outputs(backbone, look, self.train), torch.tensor(self.train.labels), self.classes)
        seconds = time.perf_counter() - start
        logits = (self._outputs(backbone, look, self.test) - fitted.centre) @ fitted.weight.T
        return self._scored(logits, _macs(backbone, look) + fitted.weight.numel(), seconds)

    def fine_tune(self, look: Look, seed: int) -> Scored:
        start = time.perf_counter()
        model = self.fine_tuned_model(look, seed)
        seconds = time.perf_counter() - start
        return self._scored(self._outputs(model, look, self.test), _macs(model, look), seconds)

    def fine_tuned_model(self, look: Look, seed: int) -> nn.Module:
        """Every layer, for ten epochs of AdamW in one cycle, from a zeroed head, with class weights and crops."""
        torch.default_generator.manual_seed(seed)
        model = place(timm.create_model(look.mother, pretrained=True, num_classes=self.classes), CPU)
        for weight in model.get_classifier().parameters():
            nn.init.zeros_(weight)
        pictures = [
            self._reduced(decode(file, 2 * look.size), 3 * look.size // 2) for file in self.train.images["image"]
        ]
        labels = torch.tensor(self.train.labels)
        augment = transforms.Compose(
            [
                transforms.RandomResizedCrop(look.size, (0.6, 1.0), interpolation=transforms.InterpolationMode.BICUBIC),
                transforms.RandomHorizontalFlip(0.5 if self.flip else 0.0),
                transforms.PILToTensor(),
            ]
        )
        normalize = Normalizer(Reading().data_config(look), CPU)
        weights = class_weights(labels, self.classes)
        steps = max(1, len(labels) // BATCH_SIZE)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=EPOCHS * steps)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(labels)).split(BATCH_SIZE)[:steps]:
                images = normalize(torch.stack([augment(pictures[row]) for row in rows.tolist()]))
                F.cross_entropy(model(images), labels[rows], weights, label_smoothing=0.05).backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        return model.eval()

    def _reduced(self, picture: Image.Image, side: int) -> Image.Image:
        """Decoded once, and kept in memory at this size."""
        size = [side, side] if self.whole else [side]
        return transforms.functional.resize(picture, size, transforms.InterpolationMode.BICUBIC)

    @torch.no_grad()
    def _outputs(self, model: nn.Module, look: Look, split: Split) -> Tensor:
        config = Reading(self.whole).data_config(look)
        prepare = Preprocessing(config)
        normalize = Normalizer(config, CPU)
        place(model, CPU)
        outputs = []
        for start in range(0, len(split), 16):
            files = split.images[start : start + 16]["image"]
            outputs.append(model(normalize(torch.stack([prepare.pixels(prepare.read(file)) for file in files]))))
        return torch.cat(outputs)

    def _scored(self, logits: Tensor, macs: int, seconds: float) -> Scored:
        labels = torch.tensor(self.test.labels)
        right = (logits.argmax(1) == labels).double()
        balanced = torch.stack([right[labels == label].mean() for label in labels.unique()]).mean()
        return Scored(float(right.mean()), float(balanced), macs, seconds)


def _macs(model: nn.Module, look: Look) -> int:
    return run_counted(model, torch.zeros(1, 3, look.size, look.size))[1].macs
