"""Tune the cheap look: train its tail on cached maps of a few views of each image."""

import copy
import hashlib
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from tempfile import TemporaryFile

import torch
from safetensors.torch import load, save
from torch import Tensor

from ..core.symmetry import Symmetry, harmless_views
from ..data.augmentation import Augmentation, Request, augment, warp
from ..data.batches import ZOOM
from ..data.folds import even_sample
from ..progress import progress_bar, say
from ..runs.job import Job
from ..training.recipe import Recipe, pretrained_rate
from ..training.runtime import Normalizer, place, seed_generators
from ..training.sampling import epoch_order
from ..training.step import Stepper
from .backbones import Backbone
from .candidates import Candidate, View
from .extraction import Extractor
from .policy import POLICY
from .pool import Pool
from .probing import CrossValidation, Probe
from .tails import MapFile, Tail


def find_symmetry(job: Job, candidate: Candidate, pool: Pool, extractor: Extractor) -> Symmetry:
    """Which views keep an image's class. A look that does not see where things are cannot vouch for any."""
    flip = job.config.flip
    if flip is False or (flip is None and not job.data.flip) or not candidate.look.grid:
        return Symmetry(mirror=bool(flip), turns=False)
    least, most = POLICY.symmetry_images
    rows = even_sample(pool.labels, max(least, min(most, POLICY.symmetry_per_class * pool.classes)), pool.subjects)
    views: Sequence[View] = ("plain", "mirrored", "turned")
    shown = {view: candidate.shown(view) for view in views}
    extractor.look(list(shown.values()), rows)
    layout = slice(-candidate.backbone.widths[-1], None)
    features: dict[str, Tensor] = {view: extractor.table(shown[view].key, rows, layout) for view in views}
    found = harmless_views(features, pool.labels[rows], pool.subjects[rows], pool.classes)
    return found._replace(mirror=True) if flip else found


def epochs_for(images: int) -> int:
    least, usual, most = POLICY.epochs
    fewest_shown, most_shown = POLICY.images_shown
    return min(most, max(math.ceil(fewest_shown / images), min(usual, round(most_shown / images)), least))


class Tuner(ExitStack):
    """Tunes copies of one look. What it makes is cached, so a fit that is resumed or reused does not tune again.

    The stem's maps are kept in the run's folder until this context ends, or the process is killed.
    """

    def __init__(self, job: Job, frozen: Candidate, pool: Pool, extractor: Extractor) -> None:
        super().__init__()
        self.frozen = frozen
        self.pool = pool
        self.extractor = extractor
        self.accelerator = extractor.accelerator
        self.symmetry = symmetry = find_symmetry(job, frozen, pool, extractor)
        say(f"Tuning {frozen.look}, with {' and '.join(symmetry.names()) or 'no mirrors or turns'}.")
        self.folder = job.folder.path
        self.seed = job.config.seed
        self.seconds = 0.0
        self.augmentation = Augmentation(symmetry.mirror, 0, POLICY.min_crop, alternate=True, turns=symmetry.turns)
        self.recipe = Recipe(
            "adamw",
            epochs=0,
            batch_size=POLICY.batch_size,
            lr=POLICY.rate_scale * pretrained_rate(frozen.backbone),
            weight_decay=POLICY.weight_decay,
            label_smoothing=POLICY.label_smoothing,
            one_cycle=True,
            head_scale=1.0,
        )
        self.maps: MapFile | None = None
        self.views = 0
        self.first_map = torch.full((len(pool),), -1)

    def probe(self, cv: CrossValidation, thinned: bool = False) -> Probe:
        """Tune without each of a few folds. The result's weights are still the frozen ones: see `final`.

        Args:
            thinned: Cut the folds' images and epochs once more, by the same shares.
        """
        share = POLICY.fold_epochs**2 if thinned else POLICY.fold_epochs
        epochs = max(1, round(share * epochs_for(len(cv.folds.training_rows()))))
        cv = cv.coarse().thinned() if thinned else cv.coarse()

        def table_for(fold: int) -> Tensor:
            rows = cv.rows[cv.folds.training_rows(fold)]
            key = self._key(rows, epochs)
            if self.extractor.lacking(key, cv.rows):
                backbone = self._tuned_backbone(rows, epochs, f"Tuning on {len(rows):,} images")
                self.extractor.look([self._candidate(backbone, key)], cv.rows)
            return self.extractor.table(key, cv.rows)

        return cv.probe(self._candidate(self.frozen.backbone, "not tuned yet"), table_for)

    def final(self) -> Candidate:
        """The look, tuned on every training image."""
        rows = self.pool.training_rows
        epochs = epochs_for(len(rows))
        key = self._key(rows, epochs)
        cache = self.extractor.cache
        cache.adopt(self.extractor.earlier, key, [b""])
        weights = cache.read(key)
        if weights is None:
            state = self._tuned_backbone(rows, epochs, "Tuning on all images").state_dict()
            weights = save({name: tensor.cpu().contiguous() for name, tensor in state.items()})
            cache.write(key, [(b"", weights)])
        backbone = copy.deepcopy(self.frozen.backbone)
        backbone.load_state_dict(load(weights))
        # By its weights: features that an earlier tuning left in the cache are not this one's.
        return Candidate.of(replace(self.frozen.look, tuned=True), backbone, self.frozen.reading)

    def _candidate(self, backbone: Backbone, key: str) -> Candidate:
        return replace(self.frozen, look=replace(self.frozen.look, tuned=True), backbone=backbone, key=key)

    def _key(self, rows: Tensor, epochs: int) -> str:
        """Names the look that is tuned on these rows."""
        # Stored caches name the recipe without `lr_drop` and `cooldown`, which only SGD uses.
        recipe = str(self.recipe).replace(f", lr_drop={self.recipe.lr_drop}, cooldown={self.recipe.cooldown}", "")
        digest = hashlib.sha256(f"{recipe} {epochs} {self.augmentation} {self.seed}".encode())
        digest.update(b"".join(self.extractor.digests(rows)) + self.pool.labels[rows].numpy().tobytes())
        return f"{self.frozen.key} tuned {digest.hexdigest()[:16]}"

    def _tuned_backbone(self, rows: Tensor, epochs: int, title: str) -> Backbone:
        start = time.perf_counter()
        device = self.accelerator.device
        backbone = copy.deepcopy(self.frozen.backbone)
        tail = place(Tail(self.frozen.look, backbone, self.pool.classes), device)
        if self.maps is None:
            self.maps = self._cache_maps(tail)
        rows = rows[self.first_map[rows] >= 0]
        if len(rows) < 2:  # BatchNorm cannot learn from one image.
            return backbone.eval()
        labels = self.pool.labels[rows]
        batch_size = min(POLICY.batch_size, len(rows))
        steps = len(rows) // batch_size
        recipe = replace(self.recipe, epochs=epochs, batch_size=batch_size)
        stepper = Stepper(tail.train(), recipe, epochs * steps, self.accelerator, alone=True)
        seed_generators(self.seed, device)
        generator = torch.Generator().manual_seed(self.seed)
        shown = torch.zeros(len(rows), dtype=torch.long)
        with progress_bar(title, epochs * steps) as bar:
            for epoch in range(epochs):
                batches = epoch_order(labels, True, generator).split(batch_size)[:steps]
                for step, places in enumerate(batches, epoch * steps):
                    maps = self.maps.read(self.first_map[rows[places]] + shown[places] % self.views)
                    shown[places] += 1
                    stepper(step, maps.to(device), labels[places].to(device))
                    bar.update()
        self.seconds += time.perf_counter() - start
        return backbone.eval()

    @torch.no_grad()
    def _cache_maps(self, tail: Tail) -> MapFile:
        """As many views of each training image as the policy allows, or if that is none, one of a sample."""
        look = self.frozen.look
        stem = tail.eval().stem
        normalize = Normalizer(self.frozen.config, self.accelerator.device)
        shape = stem(normalize(torch.zeros(1, 3, look.size, look.size))).shape[1:]
        room = POLICY.most_map_bytes // (2 * shape.numel())
        rows = self.pool.training_rows
        rows = rows[even_sample(self.pool.labels[rows], room, self.pool.subjects[rows])]
        self.views = min(POLICY.most_views, epochs_for(len(rows)), room // len(rows))
        self.first_map[rows] = self.views * torch.arange(len(rows))

        maps = MapFile(self.enter_context(TemporaryFile(dir=self.folder)), shape)  # noqa: SIM115
        pictures = self.extractor.pixels(self.frozen.reading.pixel_config(look, round(ZOOM * look.size)), rows.tolist())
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
