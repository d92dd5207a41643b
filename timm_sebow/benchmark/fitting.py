"""`fit` against what a capable user would do instead: accuracy, cost, speed in onnxruntime, and time to fit."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import psutil
import timm
from accelerate import Accelerator

from ..api import export
from ..data.copies import Seen
from ..data.sources import load_data
from ..data.splits import Data, Split
from ..errors import InputError
from ..files import read_json, write_json
from ..looks.backbones import Look
from ..progress import say
from ..runs.saved.loading import load_model
from ..serving.onnx_files import session
from .exports import answers
from .images import CPU, sample
from .rivals import Rivals, Scored
from .settings import BenchmarkConfig
from .timing import Ratio, milliseconds, seconds, take_turns

RIVAL_LOOKS = ("mobilenetv3_large_100.ra_in1k@128", "vit_small_patch14_dinov2.lvd142m@168")
# A tree's time depends on the image, and the probe's does not.
TREE_IMAGES = 256
PROBE_IMAGES = 16


def tree_against_rivals(config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    """On the CPU. The first of the looks is fine-tuned, and the last is the probe. Times are the first seed's."""
    data = load_data(config.data)
    looks = [Look.resolve(look) for look in config.looks or RIVAL_LOOKS]
    rivals = rivals_on(data, config)
    with ExitStack() as stack:
        folder = config.folder or Path(stack.enter_context(TemporaryDirectory()))
        trees, peak = _fits(config, folder)
        tuned = [kept_score(folder, rivals, looks[0], seed) for seed in config.seeds]
        probe = kept_score(folder, rivals, looks[-1])
        tree_ms, probe_ms = _onnx_times(folder, looks[-1], rivals.test, config.rounds)
        metrics = read_json(folder / "metrics.json")

    contestants = {"the tree": trees, f"{looks[0]}, fine-tuned": tuned, f"a probe on {looks[-1]}": [probe]}
    for name, scores in contestants.items():
        accuracies = ", ".join(f"{score.accuracy:.1%}" for score in scores)
        million_macs = mean(score.macs for score in scores) / 1e6
        say(f"{name}: {accuracies} on the test split, at {million_macs:,.0f} million MACs.")
    accuracy = [100 * mean(score.accuracy for score in trees)]
    macs = [mean(score.macs for score in trees) / 1e6]
    claimed = [100 * metrics["cross_validation"]["balanced_accuracy"]]
    yield Ratio(
        "test accuracy, the tree over the fine-tune", "%", accuracy, [100 * mean(own.accuracy for own in tuned)]
    )
    yield Ratio("test accuracy, the tree over the probe", "%", accuracy, [100 * probe.accuracy])
    yield Ratio("balanced accuracy, claimed over true", "%", claimed, [100 * trees[0].balanced_accuracy])
    yield Ratio("MACs, the probe over the tree", "million", [probe.macs / 1e6], macs)
    yield Ratio("time at batch 1 in onnxruntime, the probe over the tree", "ms an image", probe_ms, tree_ms)
    yield Ratio("time to fit, the tree over the fine-tune", "s", [trees[0].seconds], [tuned[0].seconds])
    say(f"The tree's calibration error is {metrics['final']['calibration_error']:.3f}, and its fit took {peak:.1f} GB.")


def rivals_on(data: Data, config: BenchmarkConfig) -> Rivals:
    """They are tested as the tree is, without the copies of training images."""
    if "test" not in data.splits:
        raise InputError("The fit benchmark needs data with a test split.")
    train = data.splits["train"]
    test = data.splits["test"]
    copies = Seen.of(train).copies_in(test)
    return Rivals(train, test.select(~copies), len(data.class_names), config.rival_crop == "whole", config.rival_flip)


def kept_score(folder: Path, rivals: Rivals, look: Look, seed: int | None = None) -> Scored:
    """That of the fine-tune with this seed, or with none, of the probe."""
    kind = "probe" if seed is None else f"tuned {seed} flip={rivals.flip}"
    work = partial(rivals.probe, look) if seed is None else partial(rivals.fine_tune, look, seed)
    return Scored(*_kept(folder, f"{look} {kind} whole={rivals.whole}", work))


def _kept(folder: Path, name: str, measure: Callable[[], Sequence[float]]) -> list:
    """Figures are kept in the folder, so that a benchmark that was stopped goes on where it was."""
    path = folder / "benchmark" / f"{name}.json"
    if not path.exists():
        figures = list(measure())
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, {"figures": figures})
    return read_json(path)["figures"]


def _fits(config: BenchmarkConfig, folder: Path) -> tuple[list[Scored], float]:
    """Each seed's tree, and the first fit's peak memory in GB. That fit is `folder`, and the others reuse it."""
    looks = ["--looks", *config.looks] if config.looks else []
    threads = ["--threads", config.threads] if config.threads else []
    scores = []
    peaks = []
    for seed in config.seeds:
        is_first = seed == config.seeds[0]
        output = folder if is_first else folder / "benchmark" / f"seed-{seed}"
        arguments = ["fit", "--data", config.data, *looks, *threads, "--device", "cpu", "--seed", seed]
        arguments += ["--output", output] if is_first else ["--output", output, "--reuse", folder]
        command_seconds, peak = _kept(folder, f"fit {seed}", partial(_command, arguments))
        metrics = read_json(output / "metrics.json")
        final = metrics["final"]
        fit_seconds = command_seconds - metrics["seconds"]["measuring"]
        scores.append(
            Scored(final["accuracy_single_path"], final["balanced_accuracy"], final["macs_single_path"], fit_seconds)
        )
        peaks.append(peak / 1e9)
    return scores, peaks[0]


def _command(arguments: Sequence[object]) -> tuple[float, int]:
    """The seconds of a `sebow` command, less the import of timm, which the rivals need too, and its peak bytes."""
    importing = seconds(partial(subprocess.run, [sys.executable, "-c", "import timm"], check=True), CPU)
    start = time.perf_counter()
    peak = 0
    process = psutil.Popen([sys.executable, "-m", "timm_sebow", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    if process.returncode:
        raise InputError(f"`sebow {arguments[0]}` failed.")
    return time.perf_counter() - start - importing, peak


def _onnx_times(folder: Path, probe_look: Look, test: Split, rounds: int) -> list[list[float]]:
    """The milliseconds of the tree and of the probe. The probe's weights make no difference, so they are random."""
    tree = load_model(folder).eval()
    probe = timm.create_model("sebow_look_tree", looks=[probe_look.to_json()], num_classes=tree.num_classes)
    sides: list[Callable[[], float]] = []
    with TemporaryDirectory() as scratch:
        for model, count in ((tree, TREE_IMAGES), (probe, PROBE_IMAGES)):
            path = Path(scratch, f"{len(sides)}.onnx")
            export(model, path)
            sides.append(
                partial(milliseconds, partial(answers, session(path)), sample(model, test, count).contiguous(), 1)
            )
    return take_turns(sides, rounds)
