"""A look tree against what a capable user would do instead: a linear probe on one pretrained model."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from accelerate import Accelerator
from torch import Tensor

from ..config.benchmark import BenchmarkConfig
from ..data.pictures import Preprocessing, data_config
from ..data.sources import load_data
from ..data.splits import Split
from ..deployment.folding import deploy
from ..errors import InputError
from ..files import check_new
from ..heads.probes import fit_probe
from ..hub.loading import load_model
from ..looks.candidates import Reading
from ..looks.mothers import look_tree, pretrained_viewers
from ..methods.fit import DEFAULT_LOOKS
from ..models.costs import measure
from ..mothers.looks import Look
from ..progress import say
from ..training.runtime import Normalizer, place
from .timing import Ratio, milliseconds, seconds, take_turns

BATCH_SIZES = (1, 64)
TIMED = 192
CPU = torch.device("cpu")


def tree_against_probes(config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    """On the CPU. The command runs in a process of its own.

    Its time leaves out its test pass and the import of timm, as the bare loop's does. Both load the mothers.
    """
    check_new(config.folder)
    data, looks = load_data(config.data), [Look.resolve(look) for look in config.looks or DEFAULT_LOOKS]
    if "test" not in data.splits:
        raise InputError("The fit benchmark needs data with a test split.")
    with TemporaryDirectory() as scratch:
        flags = ["--data", config.data, "--looks", *map(str, looks), "--threads", torch.get_num_threads()]
        folder = config.folder or Path(scratch)
        fitting, peak = _command(["fit", *flags, "--device", "cpu", "--output", folder])
        metrics, tree = json.loads((folder / "metrics.json").read_text()), load_model(folder).eval()
    fitting -= seconds(partial(subprocess.run, [sys.executable, "-c", "import timm"], check=True), CPU)
    final, start = metrics["final"], time.perf_counter()
    viewers = pretrained_viewers(looks)
    features = {"train": bare_features(looks, viewers, data.splits["train"])}
    bare = time.perf_counter() - start
    features["test"] = bare_features(looks, viewers, data.splits["test"])

    probes, accuracies, labels = [], [], torch.tensor(data.splits["test"].labels)
    for index, (look, viewer) in enumerate(zip(looks, viewers, strict=True)):
        fitted = fit_probe(features["train"][index], torch.tensor(data.splits["train"].labels), tree.num_classes)
        accuracies.append(
            float((((features["test"][index] - fitted.centre) @ fitted.weight.T).argmax(1) == labels).float().mean())
        )
        probes.append(look_tree([look], tree.num_classes, [viewer], inference="single_path"))
        say(f"Probe on {look}: {accuracies[-1]:.2%} on the test split, at {_macs(probes[-1]):,} MACs.")
    accuracy, chosen = final["accuracy_single_path"], metrics["looks"]["chosen"]
    say(
        f"Tree of {', '.join(chosen['looks'])} at {chosen['threshold']:g}: {accuracy:.2%}, "
        f"at {final['macs_single_path']:,} MACs."
    )
    as_good = [probe for probe, each in zip(probes, accuracies, strict=True) if each >= min(accuracy, max(accuracies))]
    rival = min(as_good, key=_macs)

    yield Ratio(
        "test accuracy, the tree over the best probe", "%", [100 * accuracy], [100 * max(accuracies)], "within 1 point"
    )
    name = f"the cheapest probe of its accuracy ({rival.looks[0]}) over the tree"
    yield Ratio(f"MACs, {name}", "million", [_macs(rival) / 1e6], [final["macs_single_path"] / 1e6], "2x to 3x or more")
    inputs = [sample(model, data.splits["test"], TIMED) for model in (rival, tree)]
    models = [deploy(model, precision="fp32") for model in (rival, tree)]
    for size in BATCH_SIZES:
        sides = [partial(milliseconds, model, x, size) for model, x in zip(models, inputs, strict=True)]
        theirs, ours = take_turns(sides, config.rounds)
        yield Ratio(f"time at batch {size}, both deployed, {name}", "ms an image", theirs, ours, "1.7x to 2.5x or more")
    yield Ratio(
        "fitting over a bare loop on the training split",
        "s",
        [fitting - metrics["seconds"]["measuring"]],
        [bare],
        "1.25x or less",
    )
    yield Ratio("peak memory over 3 GB", "GB", [peak / 1e9], [3.0], "1x or less")


def _macs(probe: Any) -> int:
    return measure(probe, data_config(probe)["input_size"])[0].macs


def _command(arguments: Sequence[Any]) -> tuple[float, int]:
    """The seconds and the peak resident bytes of a `sebow` command."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "timm_sebow", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise InputError(f"`sebow {arguments[0]}` failed.")
    return time.perf_counter() - start, peak


@torch.no_grad()
def bare_features(looks: Sequence[Look], viewers: Sequence[Any], split: Split) -> list[Tensor]:
    """Each image is decoded once, and shown to each look in batches, channels-last."""
    configs, batches = [Reading().data_config(look) for look in looks], []
    for start in range(0, len(split), 16):
        pictures = [Preprocessing(configs[-1]).read(file) for file in split.images[start : start + 16]["image"]]
        inputs = (
            Normalizer(each, CPU)(torch.stack(list(map(Preprocessing(each).pixels, pictures)))) for each in configs
        )
        batches.append([place(viewer, CPU)(x) for viewer, x in zip(viewers, inputs, strict=True)])
    return [torch.cat(each) for each in zip(*batches, strict=True)]


def sample(model: Any, split: Split, count: int) -> Tensor:
    """The model's input for images from all over the split, in a fixed random order."""
    config = data_config(model)
    rows = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))[:count].tolist()
    prepare = Preprocessing(config)
    return Normalizer(config, CPU)(
        torch.stack([prepare.pixels(prepare.read(file)) for file in split.images[rows]["image"]])
    )
