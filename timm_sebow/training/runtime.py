"""Where a job runs: the devices, the precision and the processes, through Accelerate."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import parse_flag_from_env
from torch import Tensor, nn

from ..config.shared import MachineConfig
from ..errors import InputError, summary
from ..machine import best_precision, cores, memory_format

# The other processes wait at a barrier while the first downloads the data, checks it, or solves.
PATIENCE = timedelta(hours=12)


@contextmanager
def runtime(
    config: MachineConfig, accelerator: Accelerator | None = None, log_with: Sequence[str] = ()
) -> Iterator[Accelerator]:
    """The caller's accelerator, or one of the job's own. Afterwards, the process is set as it was before."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        if accelerator is None:
            undo.enter_context(_fresh_state())
            accelerator = _create(config, log_with)
            undo.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])
        elif log_with:
            raise InputError("Give log_with to your Accelerator, or leave the accelerator out.")
        if config.threads:
            torch.set_num_threads(config.threads)
        undo.enter_context(torch.random.fork_rng([accelerator.device] if accelerator.device.type == "cuda" else []))
        yield accelerator


@contextmanager
def _fresh_state() -> Iterator[None]:
    """Accelerate keeps one precision and device for a process. Only a group of processes cannot begin anew.

    It has no public way to change them or to put them back, which a job must do to leave the process as it found it.
    """
    kinds: list[Any] = [AcceleratorState, GradientState]
    if "RANK" not in os.environ:
        kinds.append(PartialState)
    saved = [dict(kind._shared_state) for kind in kinds]
    for kind in kinds:
        kind._shared_state.clear()
    try:
        yield
    finally:
        for kind, state in zip(kinds, saved, strict=True):
            kind._shared_state.clear()
            kind._shared_state.update(state)


def _create(config: MachineConfig, log_with: Sequence[str]) -> Accelerator:
    cpu = config.device == "cpu" or parse_flag_from_env("ACCELERATE_USE_CPU")
    state = PartialState(cpu=cpu, timeout=PATIENCE)
    precision = str(config.precision)
    if config.device not in ("auto", state.device.type):
        raise InputError(f"--device is {config.device}, and torch finds no such device here.")
    if precision == "auto":
        # `accelerate launch` says "no" when it was told nothing, so only another value is a choice.
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        precision = launched if launched != "no" else best_precision(state.device)
    if precision == "fp16" and state.device.type == "cpu":
        raise InputError("fp16 needs a GPU: use --precision bf16 or fp32.")
    # It also holds a lone process to one thread when it was told nothing.
    if state.num_processes == 1 and "ACCELERATE_MIXED_PRECISION" in os.environ and os.getenv("OMP_NUM_THREADS") == "1":
        torch.set_num_threads(cores())
    try:
        # Trackers are refused without a folder. Nothing is written until the job has set its own and starts them.
        accelerator = Accelerator(
            mixed_precision="no" if precision == "fp32" else precision,
            cpu=cpu,
            log_with=list(log_with) or None,
            project_dir=".",
        )
    except ValueError as error:
        raise InputError(f"Accelerate cannot start: {summary(error)}.") from error
    missing = set(log_with) - {str(tracker) for tracker in accelerator.log_with} - {"all"}
    if missing:
        raise InputError(f"The tracker {min(missing)!r} is not installed.")
    return accelerator


@contextmanager
def tuned_kernels() -> Iterator[None]:
    """cuDNN times its kernels for each new shape. That pays in training, but not for branches' batches of any size."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def place(model: nn.Module, device: torch.device) -> Any:
    return model.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]


def describe_hardware(accelerator: Accelerator) -> dict[str, Any]:
    device = accelerator.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.cpu.get_capabilities().get("cpu_name")
    return {
        "device": device.type,
        "name": name,
        "processes": accelerator.num_processes,
        "threads": torch.get_num_threads(),
        "precision": "fp32" if accelerator.mixed_precision == "no" else str(accelerator.mixed_precision),
    }


class Normalizer:
    """Pixels [B, C, H, W] from 0 to 255 -> a model's input: on its device, in its layout, normalised, and of `size`."""

    def __init__(self, config: dict[str, Any], device: torch.device, size: Sequence[int] | None = None) -> None:
        self.size = list(size or config["input_size"][1:])
        self.mean, self.std = (255 * torch.tensor(config[key], device=device).view(-1, 1, 1) for key in ("mean", "std"))

    def __call__(self, images: Tensor) -> Tensor:
        device = self.mean.device
        images = images.to(device).contiguous(memory_format=memory_format(device))
        images = (images.float() - self.mean) / self.std
        if list(images.shape[2:]) != self.size:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return images
