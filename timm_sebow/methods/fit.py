"""`fit`, as stages: prepare the candidates, look at the images, wire a tree, measure it, and save it."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from torch import Tensor

from ..config.fit import FitConfig
from ..data.batches import StreamedSet, find_unreadable
from ..data.decoding import find_pixel_range
from ..data.findings import Findings, doubt, examine, printed_rows
from ..data.photo_index import PhotoIndex
from ..data.splits import Data
from ..errors import InputError
from ..heads.class_tree import folder_hierarchy, given_hierarchy
from ..looks.cache import FeatureCache, open_cache
from ..looks.choice import Option, choose, file_bytes, path_macs, wirings
from ..looks.extraction import PRINTS, Candidate, extract, look_config
from ..looks.mothers import pretrained_viewers
from ..looks.solving import Solving
from ..models.cascade import route
from ..models.hierarchy import Hierarchy
from ..models.looks import MAX_LOOKS
from ..mothers.looks import Look
from ..progress import say
from ..reports.results import final_figures
from ..runs.folder import RunFolder
from ..runs.job import Job, Made
from ..training.evaluation import Columns, Pass, Survey, outcome_columns, stacked, survey
from ..training.runtime import Normalizer
from ..training.tasks import Outcome

DEFAULT_LOOKS = (
    *(f"mobilenetv3_large_100.ra_in1k@{size}" for size in (128, 160, 224)),
    *(f"vit_small_patch14_dinov2.lvd142m@{size}" for size in (112, 168)),
)
MAX_CLASSES = 10_000
MAX_FEATURES = 16_384


def plan_fit(config: FitConfig, data: Data, processes: int) -> dict[str, Any]:
    looks = list(
        dict.fromkeys(str(Look.resolve(look)) for look in (DEFAULT_LOOKS if config.looks is None else config.looks))
    )
    if not 1 <= len(looks) <= MAX_LOOKS:
        raise InputError(f"--looks takes 1 to {MAX_LOOKS} looks, not {len(looks)}.")
    if len(data.class_names) > MAX_CLASSES:
        raise InputError(f"fit takes up to {MAX_CLASSES:,} classes, and {data.name} has {len(data.class_names):,}.")
    if np.bincount(data.splits["train"].labels).max() < 2:
        raise InputError("No class has two training images, so there is nothing to cross-validate on.")
    if config.reuse and not RunFolder(config.reuse).features.is_file():
        raise InputError(f"--reuse takes the folder of an earlier fit, and {config.reuse} has no features.sqlite.")
    groups = _stated_hierarchy(config, data)
    settings = config.requested() | {"looks": looks}
    return {"settings": settings, "hierarchy": groups and groups.to_json()}


def _stated_hierarchy(config: FitConfig, data: Data) -> Hierarchy | None:
    if config.hierarchy != "folders":
        return None if config.hierarchy is None else given_hierarchy(config.hierarchy, data.class_names)
    if not any(data.groups or ()):
        raise InputError("--hierarchy folders needs class folders inside group folders, such as birds/ibis.")
    return folder_hierarchy(data.groups or ())


def fit(job: Job) -> Made:
    candidates, main, clock = _candidates(job), job.accelerator.is_main_process, [time.perf_counter()]
    with ExitStack() as stack:
        cache = _look(job, candidates, stack)
        clock.append(time.perf_counter())
        tree, findings, index = _wire(job, candidates, cache) if main else (None, None, None)
    (tree,) = broadcast_object_list([tree])
    clock.append(time.perf_counter())
    inputs = look_config(tree.looks[0], max(tree.sizes), candidates[0].config["pixel_range"])
    if split := next((name for name in ("test", "validation") if name in job.data.splits), None):
        device, workers = job.accelerator.device, job.config.workers
        images = StreamedSet(job.data.splits[split], inputs, 0 if workers is None and device.type == "cpu" else workers)
        over = Pass(images, Normalizer(inputs, device), job.accelerator, 4 * job.config.batch_size, "Measuring")
        job.metrics["final"] = final_figures(tree, inputs["input_size"], split, survey(tree.to(device), over).figures())
    spans = np.diff([*clock, time.perf_counter()]).tolist()
    job.metrics["seconds"] = dict(zip(("looking", "wiring", "measuring"), spans, strict=True))
    return Made(tree, inputs, None, findings, index)


def _candidates(job: Job) -> list[Candidate]:
    """Cheapest first, and without those that no tree within the limits could have."""
    config, classes = job.config, len(job.data.class_names)
    looks = [Look.resolve(look) for look in job.plan["settings"]["looks"]]
    if pixel_range := find_pixel_range(job.data.splits["train"]):
        say("Images of more than 8 bits are read as running from {:g} to {:g}.".format(*pixel_range))
    with job.accelerator.local_main_process_first():
        viewers = pretrained_viewers(looks)
    precision = job.metrics["hardware"]["precision"]
    candidates = [
        Candidate.of(look, viewer, pixel_range, precision) for look, viewer in zip(looks, viewers, strict=True)
    ]
    smallest = min(file_bytes([each], classes) for each in candidates) / 1e6
    if not (candidates := [each for each in candidates if _small_enough(config, [each], classes)]):
        raise InputError(f"The smallest look needs {smallest:.1f} MB, more than --max-megabytes: raise it.")
    cheapest = min(int(path_macs([each], classes)) for each in candidates)
    if config.max_macs is not None and cheapest > config.max_macs:
        raise InputError(
            f"The cheapest look needs {cheapest:,} MACs, more than --max-macs: raise it, or give smaller --looks."
        )
    if (width := sum(each.viewer.width for each in candidates)) > MAX_FEATURES:
        raise InputError(f"The looks have {width:,} features together, and the limit is {MAX_FEATURES:,}: give fewer.")
    return sorted(candidates, key=lambda each: each.macs)


def _small_enough(config: FitConfig, looks: list[Candidate], classes: int) -> bool:
    return config.max_megabytes is None or file_bytes(looks, classes) <= 1e6 * config.max_megabytes


def _look(job: Job, candidates: list[Candidate], stack: ExitStack) -> FeatureCache:
    """Fill the cache. The test split is only compared for duplicates."""
    splits, main, path = job.data.splits, job.accelerator.is_main_process, job.folder.features
    keys = [PRINTS, *(each.key for each in candidates)]
    reused = job.config.reuse and RunFolder(job.config.reuse).features
    with ExitStack() as reading:
        earlier = [
            reading.enter_context(open_cache(each)) for each in (path, reused) if main and each and each.exists()
        ]
        known = {key: set().union(*(each.digests(key) for each in earlier)) for key in keys}
        wanted = {}
        for name, split in splits.items() if main else ():
            own = keys[:1] if name == "test" else keys
            lacking = (
                (row, tuple(key for key in own if digest not in known[key])) for row, digest in enumerate(split.digests)
            )
            wanted[name] = {row: each for row, each in lacking if each}
    (wanted,) = broadcast_object_list([wanted])
    new = {
        name: splits[name].select(np.isin(np.arange(len(splits[name])), list(rows))) for name, rows in wanted.items()
    }
    find_unreadable(replace(job.data, splits=new), progress=True).check()

    job.claim()
    cache = stack.enter_context(open_cache(path if main else None))
    if main and reused and reused.resolve() != path.resolve():
        with open_cache(reused) as other:
            for key in keys:
                cache.adopt(other, key, [digest for split in splits.values() for digest in split.digests])
    seen, unseen = (sum(len(each[name]) for name in splits if name != "test") for each in (splits, wanted))
    say(f"Looking at {unseen:,} new image(s) with {len(candidates)} look(s); {seen - unseen:,} are cached.")
    extract(candidates, splits, wanted, cache, job.accelerator, job.config.batch_size)
    return cache


def _wire(job: Job, candidates: list[Candidate], cache: FeatureCache) -> tuple[Any, Findings, PhotoIndex]:
    config, data, classes = job.config, job.data, len(job.data.class_names)
    solving = Solving(candidates, data, cache)
    hierarchy = Hierarchy.from_json(job.plan["hierarchy"]) if job.plan["hierarchy"] else solving.found_hierarchy()
    dial = {} if config.threshold is None else {"thresholds": [config.threshold]}
    tried = [
        option
        for wiring in wirings(candidates)
        if _small_enough(config, [candidates[index] for index in wiring], classes)
        for option in solving.options(wiring, hierarchy, **dial)
    ]
    chosen = choose(tried, config.max_macs)
    plain = [each for each in tried if len(each.wiring) == 1]
    job.metrics["looks"] = _comparison(job, solving, plain, solving.options(chosen.wiring, hierarchy), chosen)
    tree, probes = solving.build(chosen, hierarchy)

    def left_out(rows: Tensor, logits: list[Tensor]) -> Columns:
        (output, taken), labels = route(logits, tree.layout, tree.threshold, tree.hold), solving.labels[rows]
        return outcome_columns(Outcome(output, output, taken), labels, hierarchy) | doubt(rows, logits[-1], labels)

    table = stacked(starmap(left_out, solving.left_out(chosen.wiring, probes)), len(solving.labels))
    prints = {}
    for name, rows in printed_rows(data).items():
        prints[name] = rows, cache.get(PRINTS, [data.splits[name].digests[row] for row in rows.tolist()])
    findings, crossed = examine(data, table, prints), Survey(table, classes, len(probes))
    figures = final_figures(tree, [3, *[max(tree.sizes)] * 2], "cross-validation", crossed.figures())
    job.metrics.update(cross_validation=figures, final=figures)
    columns = solving.columns(chosen.wiring)
    index = PhotoIndex.of(
        config, data, torch.zeros(len(columns)), table["row"], (x[:, columns] for _, x in solving.chunks())
    )
    return tree, findings, index


def _comparison(job: Job, solving: Solving, plain: list[Option], dial: list[Option], chosen: Option) -> dict[str, Any]:
    """What `metrics.json` holds under `looks`. A tree's time is its looks' own, weighted by its traffic."""
    candidates, weights = solving.candidates, solving.judges.weights
    times = [each.milliseconds(job.accelerator) for each in candidates]

    def point(option: Option) -> dict[str, Any]:
        own = [candidates[index] for index in option.wiring]
        return {
            "looks": [str(each.look) for each in own],
            "threshold": option.threshold,
            "accuracy": round(option.accuracy, 6),
            "macs": round(option.macs),
            "milliseconds": float(np.cumsum([times[index] for index in option.wiring]) @ option.shares),
            "megabytes": file_bytes(own, solving.classes) / 1e6,
            "shares": option.shares,
        }

    # With two more right and two more wrong (Agresti and Coull), so that a perfect score on few images is not certain.
    count = float(weights.sum() ** 2 / weights.square().sum())
    share = (chosen.accuracy * count + 2) / (count + 4)
    return {
        "images": len(weights),
        "standard_error": math.sqrt(share * (1 - share) / (count + 4)),
        "chosen": point(chosen),
        "probes": list(map(point, plain)),
        "dial": list(map(point, dial)) if len(chosen.wiring) > 1 else [],
    }
