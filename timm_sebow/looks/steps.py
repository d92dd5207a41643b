"""The steps of `fit` that every process takes: reading the images, and measuring the tree on them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from accelerate.utils import broadcast_object_list

from ..data.appearance import HASH_SIDE
from ..data.batches import ImageSet
from ..data.copies import Seen, describe_copies, look_alike_figures
from ..data.decoding import Reader
from ..data.splits import Split
from ..progress import warn
from ..runs.folder import RunFolder
from ..runs.job import Job, Made
from ..runs.reports.results import final_figures
from ..training.evaluation import Measured, Pass, Predictions, predict_split
from ..training.runtime import Normalizer
from .cache import open_cache
from .candidates import Candidate, Reading
from .extraction import Extractor
from .pool import pooled_images, scan_with_caches
from .settings import FitConfig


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
        open_cache(job.folder.features if is_main else None) as cache,
        open_cache(_reused_cache(job.config, job.folder) if is_main else None, writable=False) as earlier,
    ):
        extractor = Extractor(
            pooled_images(job.data), cache, earlier, job.accelerator, job.config.batch_size, candidates
        )
        if not is_main:
            extractor.serve()
        yield extractor


def answers_on(job: Job, made: Made, split: Split, title: str) -> Predictions:
    device = job.accelerator.device
    images = ImageSet(split, made.data_config, job.config.workers)
    over = Pass(images, Normalizer(made.data_config, device), job.accelerator, 4 * job.config.batch_size, title)
    return predict_split(made.model.to(device), over)


def measured(job: Job, made: Made, name: str, split: Split) -> Made:
    """With the figures of this held-out split."""
    answers = answers_on(job, made, split, "Measuring")
    job.metrics["final"] = final_figures(made.model, made.data_config["input_size"], name, answers.figures())
    if job.accelerator.is_main_process:
        right = answers["rank_single_path"] == 0
        job.metrics["final"] |= look_alike_figures(job.folder.path, split, right, made.data_config.get("pixel_range"))
    return made._replace(measured=Measured(name, split, answers))
