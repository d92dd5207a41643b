"""`fit` against what a capable user would do instead: accuracy, cost, speed in onnxruntime, and time to fit."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean

import psutil

from ..data.batches import CPU
from ..data.copies import Seen
from ..data.splits import Data
from ..errors import InputError
from ..files import read_json
from ..looks.backbones import Look
from ..progress import say
from ..runs.saved.loading import load_model
from .rivals import Rivals, Score, untrained_probe
from .settings import BenchmarkConfig
from .timing import Ratio, images_to_time, onnx_timer, seconds, split_to_test_on, take_turns

RIVAL_LOOKS = ("mobilenetv3_large_100.ra_in1k@128", "vit_small_patch14_dinov2.lvd142m@168")
# A tree's time depends on the image, and the probe's does not.
TREE_IMAGES = 256
PROBE_IMAGES = 16


def tree_against_rivals(config: BenchmarkConfig, data: Data, scratch: Path) -> Iterator[Ratio]:
    """On the CPU. The first of the looks is fine-tuned, and the last is the probe. Times are the first seed's."""
    run = config.folder or scratch / "run"
    if run.exists():
        raise InputError(f"{run} exists already, and a fit is timed from its start: choose another --folder.")
    looks = [Look.resolve(look) for look in config.looks or RIVAL_LOOKS]
    rivals = rivals_on(data, config)
    trees = [_fit(config, config.seeds[0], run)]
    trees += [_fit(config, seed, scratch / f"seed-{seed}", "--reuse", run) for seed in config.seeds[1:]]
    tuned = [rivals.fine_tune(looks[0], seed) for seed in config.seeds]
    probe = rivals.probe(looks[-1])

    contestants = {"the tree": trees, f"{looks[0]}, fine-tuned": tuned, f"a probe on {looks[-1]}": [probe]}
    for name, scores in contestants.items():
        accuracies = ", ".join(f"{score.accuracy:.1%}" for score in scores)
        say(f"{name}: {accuracies} on the test split, at {_million_macs(scores):,.0f} million MACs.")
    metrics = read_json(run / "metrics.json")
    say(f"The tree's calibration error is {metrics['final']['calibration_error']:.3f}.")
    claimed, true = (100 * metrics[figures]["balanced_accuracy"] for figures in ("cross_validation", "final"))
    yield Ratio("test accuracy, the tree over the fine-tune", "%", [_percent(trees)], [_percent(tuned)])
    yield Ratio("test accuracy, the tree over the probe", "%", [_percent(trees)], [_percent([probe])])
    yield Ratio("balanced accuracy, claimed over true", "%", [claimed], [true])
    yield Ratio("MACs, the probe over the tree", "million", [_million_macs([probe])], [_million_macs(trees)])

    tree_timer = onnx_timer(load_model(run), images_to_time(data, TREE_IMAGES))
    probe_timer = onnx_timer(untrained_probe(looks[-1], rivals.classes), images_to_time(data, PROBE_IMAGES))
    tree_ms, probe_ms = take_turns([tree_timer, probe_timer], config.rounds)
    yield Ratio("time at batch 1 in onnxruntime, the probe over the tree", "ms an image", probe_ms, tree_ms)
    yield Ratio("time to fit, the tree over the fine-tune", "s", [trees[0].seconds], [tuned[0].seconds])


def rivals_on(data: Data, config: BenchmarkConfig) -> Rivals:
    """They are tested as the tree is, without the copies of training images."""
    test = split_to_test_on(data)
    train = data.splits["train"]
    copies = Seen.of(train).copies_in(test)
    return Rivals(train, test.select(~copies), len(data.class_names), config.rival_crop == "whole", config.rival_flip)


def _percent(scores: Sequence[Score]) -> float:
    return 100 * mean(score.accuracy for score in scores)


def _million_macs(scores: Sequence[Score]) -> float:
    return mean(score.macs for score in scores) / 1e6


def _fit(config: BenchmarkConfig, seed: int, output: Path, *more_flags: object) -> Score:
    looks = ["--looks", *config.looks] if config.looks else []
    threads = ["--threads", config.threads] if config.threads else []
    flags = ["--data", config.data, "--device", "cpu", "--seed", seed, "--output", output]
    command_seconds = _time_command(["fit", *flags, *looks, *threads, *more_flags])
    metrics = read_json(output / "metrics.json")
    final = metrics["final"]
    fit_seconds = command_seconds - metrics["seconds"]["measuring"]
    return Score(final["accuracy_single_path"], final["macs_single_path"], fit_seconds)


def _time_command(arguments: Sequence[object]) -> float:
    """The seconds of a `sebow` command in a new process, less the import of timm, which the rivals need too."""
    importing = seconds(partial(subprocess.run, [sys.executable, "-c", "import timm"], check=True), CPU)
    start = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen([sys.executable, "-m", "timm_sebow", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.1)
    if process.returncode:
        raise InputError(f"`sebow {arguments[0]}` failed.")
    say(f"`sebow {arguments[0]}` took {peak_bytes / 1e9:.1f} GB of memory.")
    return time.perf_counter() - start - importing
