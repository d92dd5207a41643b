"""The steps that `fit` takes with labels and with a teacher alike."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from accelerate.utils import broadcast_object_list

from ..core.checkpoint import Checkpoint
from ..core.symmetry import Symmetry
from ..data.appearance import HASH_SIDE
from ..data.batches import StreamedSet
from ..data.copies import Seen, describe_copies, look_alike_figures
from ..data.decoding import Reader
from ..data.splits import Data
from ..data.subjects import describe_subjects
from ..errors import InputError
from ..progress import say, warn
from ..runs.folder import RunFolder
from ..runs.job import Job, Made
from ..runs.reports.answers import Measured
from ..runs.reports.results import final_figures
from ..training.evaluation import Pass, predict_split
from ..training.runtime import Normalizer
from .backbones import Look
from .cache import open_cache
from .candidates import Candidate, Reading
from .extraction import Extractor
from .model import MAX_LOOKS
from .own_models import look_of
from .pool import Pool, pooled_images, scan_with_caches, subjects_by_look
from .settings import FitConfig
from .tuning import Tuner, find_symmetry

DEFAULT_LOOKS = (
    "mobilenetv3_large_100.ra_in1k@128",
    "mobilenetv3_large_100.ra_in1k@224",
    "vit_small_patch14_dinov2.lvd142m@112",
    "vit_small_patch14_dinov2.lvd142m@168",
    "vit_small_patch14_dinov2.lvd142m@224",
)
MAX_CLASSES = 10_000


def named_looks(config: FitConfig) -> list[Look | Checkpoint]:
    """Each once."""
    named = DEFAULT_LOOKS if config.looks is None else config.looks
    looks = [look if isinstance(look, Checkpoint) else Look.resolve(look) for look in named]
    return list({look_of(look) if isinstance(look, Checkpoint) else look: look for look in looks}.values())


def check_looks(config: FitConfig) -> None:
    """Refuse the `looks` and the `reuse` that no fit could take."""
    count = len(named_looks(config))
    if not 1 <= count <= MAX_LOOKS:
        raise InputError(f"--looks takes 1 to {MAX_LOOKS} looks, not {count}.")
    if config.reuse and not RunFolder(config.reuse).features.is_file():
        raise InputError(f"--reuse takes the folder of an earlier fit, and {config.reuse} has no features.sqlite.")


def _reused_cache(config: FitConfig, folder: RunFolder) -> Path | None:
    is_other = config.reuse and config.reuse.resolve() != folder.path.resolve()
    return RunFolder(config.reuse).features if config.reuse and is_other else None


def with_scanned_images(job: Job, reading: Reading) -> Job:
    """Only the first process reads them, and every process learns of those that cannot be read."""
    reader = Reader(HASH_SIDE, reading.pixel_range)
    splits = job.data.splits
    if job.accelerator.is_main_process:
        with ExitStack() as stack:
            paths = (job.folder.features, _reused_cache(job.config, job.folder))
            caches = [stack.enter_context(open_cache(path, writable=False)) for path in paths]
            splits = {name: scan_with_caches(reader, name, split, caches) for name, split in splits.items()}
    (reader.failures,) = broadcast_object_list([reader.failures])
    reader.check()
    return replace(job, data=replace(job.data, splits=splits))


def without_copies(job: Job) -> Job:
    """Take the copies of training images out of the other splits. A split goes with its last image."""
    splits = job.data.splits
    copies = {}
    if job.accelerator.is_main_process:
        seen = Seen.of(splits["train"])
        seen.save(job.folder.path)
        copies = {name: seen.copies_in(split) for name, split in splits.items() if name != "train"}
    (copies,) = broadcast_object_list([copies])
    counts = {name: int(mask.sum()) for name, mask in copies.items() if mask.any()}
    for line in describe_copies(counts):
        warn(line)
    job.copies.update(counts)
    splits = splits | {name: splits[name].select(~copies[name]) for name in counts}
    return replace(job, data=replace(job.data, splits={name: split for name, split in splits.items() if len(split)}))


@contextmanager
def open_extractor(job: Job, candidates: Sequence[Candidate]) -> Iterator[Extractor]:
    """Any process but the first serves that one here, and enters the context only when it is done."""
    is_main = job.accelerator.is_main_process
    with (
        open_cache(job.folder.features if is_main else None) as own,
        open_cache(_reused_cache(job.config, job.folder) if is_main else None, writable=False) as earlier,
    ):
        extractor = Extractor(pooled_images(job.data), own, earlier, job.accelerator, job.config.batch_size, candidates)
        if not is_main:
            extractor.serve()
        yield extractor


def with_subjects(data: Data, cheapest: Candidate, extractor: Extractor) -> tuple[Data, Pool]:
    subjects = subjects_by_look(extractor, cheapest)
    pool = Pool.of(data, subjects)
    for line in describe_subjects(subjects, pool.labels.numpy(), data.class_names):
        say(line)
    if not pool.by_subject:
        warn("There are too few subjects to hold any out, so this run cannot tell how the tree does on new ones.")
    train = data.splits["train"]
    return replace(data, splits=data.splits | {"train": replace(train, subjects=subjects[: len(train)])}), pool


def open_tuner(job: Job, frozen: Candidate, pool: Pool, extractor: Extractor) -> Tuner:
    """With the views that the flags and the images allow."""
    symmetry = _allowed_symmetry(job, frozen, pool, extractor)
    say(f"Tuning {frozen.look}, with {' and '.join(symmetry.names()) or 'no mirrors or turns'}.")
    return Tuner(frozen, pool, extractor, symmetry, job.folder.path, job.config.seed)


def _allowed_symmetry(job: Job, frozen: Candidate, pool: Pool, extractor: Extractor) -> Symmetry:
    if job.config.flip is False or (job.config.flip is None and not job.data.flip):
        return Symmetry(mirror=False, turns=False)
    found = find_symmetry(frozen, pool, extractor)
    return found._replace(mirror=True) if job.config.flip else found


def measured(job: Job, made: Made) -> Made:
    """With the figures of the test split, or else of a validation split, if there is one."""
    name = next((name for name in ("test", "validation") if name in job.data.splits), None)
    if name is None:
        return made
    split = job.data.splits[name]
    device = job.accelerator.device
    images = StreamedSet(split, made.data_config, job.config.workers)
    over = Pass(images, Normalizer(made.data_config, device), job.accelerator, 4 * job.config.batch_size, "Measuring")
    answers = predict_split(made.model.to(device), over)
    job.metrics["final"] = final_figures(made.model, made.data_config["input_size"], name, answers.figures())
    if job.accelerator.is_main_process:
        right = answers["rank_single_path"] == 0
        job.metrics["final"] |= look_alike_figures(job.folder.path, split, right, made.data_config.get("pixel_range"))
    return made._replace(measured=Measured(name, split, answers))


def record_seconds(job: Job, extractor: Extractor, started: float, fitted: float) -> None:
    """Call it when the tree has been measured. Wiring is whatever part of the fit was neither looking nor tuning.

    Args:
        started, fitted: `time.perf_counter()` when the fit began, and when it had its tree.
    """
    seconds = job.metrics.setdefault("seconds", {})
    seconds["looking"] = extractor.seconds
    seconds["wiring"] = fitted - started - sum(seconds.values())
    seconds["measuring"] = time.perf_counter() - fitted
