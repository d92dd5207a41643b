"""What a capable user does instead of `fit`: a linear probe on a big model, or a fine-tune of a small one.

Both are written as that user would write them, with none of `fit`'s steps.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import transforms

from ..core.costs import measure
from ..core.held_out import class_weights
from ..core.probes import fit_probe
from ..data.batches import CPU
from ..data.pictures import decode
from ..data.splits import Split
from ..looks.backbones import Look
from ..looks.candidates import Reading
from ..looks.mothers import pretrained_backbones
from ..training.runtime import Normalizer, place
from .timing import outputs

BATCH_SIZE = 32
EPOCHS = 10
BICUBIC = transforms.InterpolationMode.BICUBIC


class Score(NamedTuple):
    """A model's figures on the test split. `seconds` are those of its training, without the test pass."""

    accuracy: float
    macs: int
    seconds: float


def untrained_probe(look: Look, classes: int) -> nn.Module:
    """For timing, to which its weights make no difference."""
    return timm.create_model("sebow_look_tree", looks=[look.to_json()], num_classes=classes).eval()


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

    def probe(self, look: Look) -> Score:
        """Ridge regression on a frozen model's last features, with its penalty chosen by cross-validation."""
        start = time.perf_counter()
        (backbone,) = pretrained_backbones([look])
        probe = fit_probe(self._outputs(backbone, look, self.train), torch.tensor(self.train.labels), self.classes)
        seconds = time.perf_counter() - start
        logits = (self._outputs(backbone, look, self.test) - probe.centre) @ probe.weight.T
        return Score(self._accuracy(logits), _macs(backbone, look) + probe.weight.numel(), seconds)

    def fine_tune(self, look: Look, seed: int) -> Score:
        start = time.perf_counter()
        model = self.fine_tuned_model(look, seed)
        seconds = time.perf_counter() - start
        return Score(self._accuracy(self._outputs(model, look, self.test)), _macs(model, look), seconds)

    def fine_tuned_model(self, look: Look, seed: int) -> nn.Module:
        """Every layer, for ten epochs of AdamW in one cycle, from a zeroed head, with class weights and crops."""
        torch.default_generator.manual_seed(seed)
        model = place(timm.create_model(look.mother, pretrained=True, num_classes=self.classes), CPU)
        for weight in model.get_classifier().parameters():
            nn.init.zeros_(weight)

        side = 3 * look.size // 2  # Images are decoded once, and kept in memory at this size.
        resize = transforms.Resize([side, side] if self.whole else side, BICUBIC)
        pictures = [resize(decode(file, 2 * look.size)) for file in self.train.images["image"]]
        labels = torch.tensor(self.train.labels)
        crop = transforms.RandomResizedCrop(look.size, (0.6, 1.0), interpolation=BICUBIC)
        mirror = transforms.RandomHorizontalFlip(0.5 if self.flip else 0.0)
        augment = transforms.Compose([crop, mirror, transforms.PILToTensor()])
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

    def _outputs(self, model: nn.Module, look: Look, split: Split) -> Tensor:
        return outputs(place(model, CPU), Reading(self.whole).data_config(look), split)

    def _accuracy(self, logits: Tensor) -> float:
        return float((logits.argmax(1).numpy() == self.test.labels).mean())


def _macs(model: nn.Module, look: Look) -> int:
    return measure(model, (3, look.size, look.size))[0].macs
