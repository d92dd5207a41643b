"""Tune the cheap look: train its tail on cached maps of a few views of each image."""

import copy
import hashlib
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from ..core.symmetry import Symmetry, harmless_views
from ..data.augmentation import Augmentation, Request, augment, warp
from ..data.batches import ZOOM
from ..data.folds import even_sample
from ..progress import progress_bar
from ..training.recipe import Recipe, pretrained_rate
from ..training.runtime import Normalizer, place, seed_generators
from ..training.sampling import epoch_order
from ..training.step import Stepper
from .backbones import Viewer
from .candidates import Candidate, View
from .extraction import Extractor
from .pool import Pool
from .records import Tuning
from .tails import MapFile, Tail, map_file
from .trials import Judged, Trial

# Tuning cannot pay with fewer images, nor if the cheap look errs less often than this,
MIN_IMAGES = 100
NEGLIGIBLE_ERROR = 0.01
# nor if it errs this many times as often as the best tree of frozen looks, which then knows what it cannot learn here.
FAR_BEHIND = 2.0
MOST_VIEWS = 8
MOST_BYTES = 4_000_000_000
BATCH_SIZE = 16
MIN_CROP = 0.6
# Over the usual rate for a whole fine-tune. The stem cannot be harmed, and the folds have few steps.
RATE_SCALE = 2.0
# A fold trains for this share of the last training's epochs.
FOLD_SHARE = 0.6
SYMMETRY_IMAGES = 400


def whether_to_tune(cheap: Judged, trial: Trial, best_accuracy: float) -> Tuning:
    """
    Args:
        cheap: The cheapest look with stages.
        best_accuracy: Of the best tree of frozen looks that the limits allow.
    """
    error = 1 - trial.held_out.accuracy(cheap.probe.logits)
    if len(trial.folds.training_rows()) < MIN_IMAGES:
        return "few images"
    if error <= NEGLIGIBLE_ERROR:
        return "no room"
    return "far behind" if error > FAR_BEHIND * (1 - best_accuracy) + NEGLIGIBLE_ERROR else "tuned"


def find_symmetry(candidate: Candidate, pool: Pool, extractor: Extractor) -> Symmetry:
    """Which views keep an image's class. A look that does not see where things are cannot vouch for any."""
    if not candidate.look.grid:
        return Symmetry(mirror=False, turns=False)
    rows = even_sample(pool.labels, max(SYMMETRY_IMAGES, min(2000, 15 * pool.classes)), pool.subjects)
    views: Sequence[View] = ("plain", "mirrored", "turned")
    shown = {view: candidate.shown(view) for view in views}
    extractor.look(list(shown.values()), rows)
    layout = slice(-candidate.viewer.widths[-1], None)
    features: dict[str, Tensor] = {view: extractor.table(own.key, rows, layout) for view, own in shown.items()}
    return harmless_views(features, pool.labels[rows], pool.subjects[rows], pool.classes)


def epochs_for(images: int) -> int:
    """Ten as a rule. Few images get more, so that there are enough steps, and many get fewer."""
    return min(30, max(math.ceil(4000 / images), min(10, round(50_000 / images)), 2))


class Tuner(ExitStack):
    """Tunes copies of one look. What it makes is cached, so a fit that is resumed or reused does not tune again.

    Args:
        folder: Where the maps are kept until this context ends.
    """

    def __init__(
        self, frozen: Candidate, pool: Pool, extractor: Extractor, symmetry: Symmetry, folder: Path, seed: int
    ) -> None:
        super().__init__()
        self.frozen = frozen
        self.pool = pool
        self.extractor = extractor
        self.accelerator = extractor.accelerator
        self.symmetry = symmetry
        self.folder = folder
        self.seed = seed
        self.seconds = 0.0
        self.augmentation = Augmentation(symmetry.mirror, 0, MIN_CROP, alternate=True, turns=symmetry.turns)
        self.recipe = Recipe(
            "adamw",
            epochs=0,
            batch_size=BATCH_SIZE,
            lr=RATE_SCALE * pretrained_rate(frozen.viewer),
            weight_decay=0.05,
            label_smoothing=0.05,
            one_cycle=True,
            head_scale=1.0,
        )
        self.maps: MapFile | None = None
        self.views = 0
        self.first_map = torch.full((len(pool),), -1)

    def judge(self, trial: Trial) -> Judged:
        """Tune without each of a few folds. The result's weights are still the frozen ones: see `final`."""
        trial = trial.coarse()

        def table_for(fold: int) -> Tensor:
            rows = trial.rows[trial.folds.training_rows(fold)]
            epochs = max(1, round(FOLD_SHARE * epochs_for(len(trial.folds.training_rows()))))
            key = self._key(rows, epochs)
            if self.extractor.lacking(key, trial.rows):
                viewer = self._tuned_viewer(rows, epochs, f"Tuning without fold {fold + 1}")
                self.extractor.look([self._candidate(viewer, key)], trial.rows)
            return self.extractor.table(key, trial.rows)

        return trial.judge(self._candidate(self.frozen.viewer, "not tuned yet"), table_for)

    def final(self) -> Candidate:
        """The look, tuned on every training image."""
        rows = self.pool.training_rows
        epochs = epochs_for(len(rows))
        key = self._key(rows, epochs)
        cache = self.extractor.cache
        cache.adopt(self.extractor.earlier, key, [b""])
        weights = cache.read(key)
        if weights is None:
            state = self._tuned_viewer(rows, epochs, "Tuning on all images").state_dict()
            weights = save({name: tensor.cpu().contiguous() for name, tensor in state.items()})
            cache.write(key, [(b"", weights)])
        viewer = copy.deepcopy(self.frozen.viewer)
        viewer.load_state_dict(load(weights))
        # By its weights: features that an earlier tuning left in the cache are not this one's.
        return Candidate.of(replace(self.frozen.look, tuned=True), viewer, self.frozen.reading)

    def _candidate(self, viewer: Viewer, key: str) -> Candidate:
        return replace(self.frozen, look=replace(self.frozen.look, tuned=True), viewer=viewer, key=key)

    def _key(self, rows: Tensor, epochs: int) -> str:
        """Names the look that is tuned on these rows."""
        digest = hashlib.sha256(f"{self.recipe} {epochs} {self.augmentation} {self.seed}".encode())
        digest.update(b"".join(self.extractor.digests(rows)) + self.pool.labels[rows].numpy().tobytes())
        return f"{self.frozen.key} tuned {digest.hexdigest()[:16]}"

    def _tuned_viewer(self, rows: Tensor, epochs: int, title: str) -> Viewer:
        start = time.perf_counter()
        device = self.accelerator.device
        viewer = copy.deepcopy(self.frozen.viewer)
        tail = place(Tail(self.frozen.look, viewer, self.pool.classes), device)
        if self.maps is None:
            self.maps = self._cache_maps(tail)
        rows = rows[self.first_map[rows] >= 0]
        labels = self.pool.labels[rows]
        batch_size = min(BATCH_SIZE, len(rows))
        steps = len(rows) // batch_size
        recipe = replace(self.recipe, epochs=epochs, batch_size=batch_size)
        stepper = Stepper(tail.train(), recipe, epochs * steps, self.accelerator, alone=True)
        seed_generators(self.seed, device)
        generator = torch.Generator().manual_seed(self.seed)
        shown = torch.zeros(len(rows), dtype=torch.long)
        with progress_bar(title, epochs * steps) as bar:
            for epoch in range(epochs if batch_size > 1 else 0):  # BatchNorm cannot learn from one image.
                batches = epoch_order(labels, True, generator).split(batch_size)[:steps]
                for step, places in enumerate(batches, epoch * steps):
                    maps = self.maps.read(self.first_map[rows[places]] + shown[places] % self.views)
                    shown[places] += 1
                    stepper(step, maps.to(device), labels[places].to(device))
                    bar.update()
        self.seconds += time.perf_counter() - start
        return viewer.eval()

    @torch.no_grad()
    def _cache_maps(self, tail: Tail) -> MapFile:
        """As many views of each training image as `MOST_BYTES` allows, or if that is none, one of a sample."""
        look = self.frozen.look
        stem = tail.eval().stem
        normalize = Normalizer(self.frozen.config, self.accelerator.device)
        shape = stem(normalize(torch.zeros(1, 3, look.size, look.size))).shape[1:]
        room = MOST_BYTES // (2 * shape.numel())
        rows = self.pool.training_rows
        rows = rows[even_sample(self.pool.labels[rows], room, self.pool.subjects[rows])]
        self.views = min(MOST_VIEWS, epochs_for(len(rows)), room // len(rows))
        self.first_map[rows] = self.views * torch.arange(len(rows))

        maps = self.enter_context(map_file(self.folder, shape))
        pictures = self.extractor.pixels(self.frozen.reading.data_config(look, round(ZOOM * look.size)), rows.tolist())
        together = max(1, self.extractor.batch_size // self.views)
        with progress_bar("Making views", len(rows)) as bar:
            for start in range(0, len(rows), together):
                squares = torch.stack([pixels for _, pixels in islice(pictures, together)])
                squares = squares.to(self.accelerator.device).repeat_interleave(self.views, 0)
                # Numbered so that an image's views are mirrored in turn, and not every image's first one.
                numbers = torch.arange(len(squares)) % self.views + torch.arange(len(squares)) // self.views + start
                request = Request(numbers, self.augmentation, seed=self.seed + 2 * start)
                views = augment(warp(squares, request, [look.size, look.size]), request, shifted=False)
                with self.accelerator.autocast():
                    maps.append(stem(normalize(views)))
                bar.update(together)
        return maps
