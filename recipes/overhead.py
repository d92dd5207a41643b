"""Time what a run does besides training: from the command to its first step, and from its last step to the end.

    python recipes/overhead.py --checkouts ../earlier . --threads 1 2 -- search --data cifar10 --epochs 1

Each checkout runs the command in a new process and a new folder, on the CPU. They take turns in each round.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

# It knows a step by torch's own hook, so it needs nothing of the checkout but its command line.
TIMED_COMMAND = """
import atexit, json, pathlib, runpy, sys, time

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

steps = []

def note_step(optimizer, *_):
    if not isinstance(optimizer, torch.optim.LBFGS):  # That one fits the probes after training.
        steps.append((time.time(), time.process_time()))

register_optimizer_step_post_hook(note_step)
report = pathlib.Path(sys.argv.pop(1))
atexit.register(lambda: report.write_text(json.dumps([steps[0], steps[-1], time.process_time()])))
runpy.run_module("timm_sebow", run_name="__main__")
"""


def spans(checkout: Path, threads: int, command: list[str]) -> str:
    """The two spans of one run, by the clock and in processor time."""
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": str(threads)}
    with TemporaryDirectory() as folder:
        report = Path(folder, "times.json")
        flags = ["--threads", str(threads), "--device", "cpu", "--output", str(Path(folder, "run"))]
        started = time.time()
        subprocess.run(
            [sys.executable, "-P", "-c", TIMED_COMMAND, str(report), *command, *flags],
            env=environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        ended = time.time()
        (first, first_cpu), (last, last_cpu), ended_cpu = json.loads(report.read_text())
    return (
        f"{first - started:.1f} s to the first step ({first_cpu:.1f} s of CPU), "
        f"{ended - last:.1f} s after the last ({ended_cpu - last_cpu:.1f} s of CPU)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkouts", type=Path, nargs="+", default=[Path(__file__).parents[1]])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("command", nargs="+", help="what follows `sebow`, without --output")
    arguments = parser.parse_args()
    for _, threads, checkout in itertools.product(range(arguments.rounds), arguments.threads, arguments.checkouts):
        print(f"{checkout}, {threads} thread(s): {spans(checkout, threads, arguments.command)}", flush=True)


if __name__ == "__main__":
    main()
