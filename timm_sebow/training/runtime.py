"""Where a job runs: the devices, the precision and the processes, through Accelerate."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TypedDict, TypeVar

import torch
import torch.nn.functional as F
from accelerate import Accelerator, PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, GeneralTracker, filter_trackers
from accelerate.utils import parse_flag_from_env
from torch import Tensor, nn

from ..config.shared import MachineConfig
from ..errors import InputError, summary
from ..input_config import InputConfig
from ..machine import best_precision, cores, memory_format

# The other processes wait at a barrier while the first downloads the data, checks it, or solves.
PATIENCE = timedelta(hours=12)
AUTOCAST_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
Model = TypeVar("Model", bound=nn.Module)


class JobAccelerator:
    """Accelerate's processes and trackers, with a device and a precision that hold for one job alone.

    An `Accelerator` would fix both for the rest of the process: for later jobs, and for the caller's own.

    Args:
        mixed_precision: "no", "bf16" or "fp16".
        trackers: Those that are running already.
    """

    def __init__(self, device: torch.device, mixed_precision: str, trackers: Sequence[GeneralTracker] = ()) -> None:
        self.device = device
        self.mixed_precision = mixed_precision
        self.trackers = list(trackers)
        processes = PartialState()
        self.num_processes: int = processes.num_processes
        self.process_index: int = processes.process_index
        self.is_main_process: bool = processes.is_main_process
        self.wait_for_everyone = processes.wait_for_everyone
        self.local_main_process_first = processes.local_main_process_first

    def autocast(self) -> torch.autocast:
        dtype = AUTOCAST_TYPES.get(self.mixed_precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    def start_trackers(self, names: Sequence[str], folder: Path, settings: Mapping[str, str]) -> None:
        """Start these of Accelerate's trackers, in the main process. They finish with the job."""
        if not self.is_main_process:
            return
        for name in _installed_trackers(names):
            kind = LOGGER_TYPE_TO_CLASS[name]
            tracker = kind("timm-sebow", str(folder)) if kind.requires_logging_directory else kind("timm-sebow")
            tracker.start()
            self.trackers.append(tracker)
            tracker.store_init_configuration(dict(settings))

    def log(self, values: Mapping[str, float], step: int) -> None:
        for tracker in self.trackers:
            tracker.log(dict(values), step=step)


@contextmanager
def runtime(
    config: MachineConfig, accelerator: Accelerator | None = None, log_with: Sequence[str] = ()
) -> Iterator[JobAccelerator]:
    """Set the process up for a job, and afterwards as it was before.

    Args:
        accelerator: The caller's, whose device, precision and trackers then hold in place of the config's.
        log_with: The trackers that the job is going to start, which must be installed.
    """
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        if accelerator is None:
            own = _create(config)
            _installed_trackers(log_with)
            undo.callback(_finish_trackers, own)
        elif log_with:
            raise InputError("Give log_with to your Accelerator, or leave the accelerator out.")
        else:
            own = JobAccelerator(accelerator.device, str(accelerator.mixed_precision), accelerator.trackers)
        if config.threads:
            torch.set_num_threads(config.threads)
        undo.enter_context(torch.random.fork_rng([own.device] if own.device.type == "cuda" else []))
        yield own


def _create(config: MachineConfig) -> JobAccelerator:
    cpu = config.device == "cpu" or parse_flag_from_env("ACCELERATE_USE_CPU")
    # Processes on CPUs are joined otherwise than those on GPUs. A lone one leaves Accelerate's choice of device alone.
    processes = PartialState(cpu=cpu and "RANK" in os.environ, timeout=PATIENCE)
    device = torch.device("cpu") if cpu else processes.device
    if config.device not in ("auto", device.type):
        raise InputError(f"--device is {config.device}, and torch finds no such device here.")

    precision = str(config.precision)
    if precision == "auto":
        # `accelerate launch` says "no" when it was told nothing, so only another value is a choice.
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        precision = launched if launched in AUTOCAST_TYPES else best_precision(device)
    if precision == "fp16" and device.type == "cpu":
        raise InputError("fp16 needs a GPU: use --precision bf16 or fp32.")

    # It also holds a lone process to one thread when it was told nothing.
    held_to_one_thread = "ACCELERATE_MIXED_PRECISION" in os.environ and os.getenv("OMP_NUM_THREADS") == "1"
    if processes.num_processes == 1 and held_to_one_thread:
        torch.set_num_threads(cores())
    return JobAccelerator(device, "no" if precision == "fp32" else precision)


def _installed_trackers(names: Sequence[str]) -> list[str]:
    try:
        # Some trackers are refused without a folder, though this writes nothing.
        found = [str(tracker) for tracker in filter_trackers(list(names), ".")]
    except ValueError as error:
        raise InputError(f"--log-with: {summary(error)}.") from error
    missing = set(names) - set(found) - {"all"}
    if missing:
        raise InputError(f"The tracker {min(missing)!r} is not installed.")
    return found


def _finish_trackers(accelerator: JobAccelerator) -> None:
    for tracker in accelerator.trackers:
        tracker.finish()


@contextmanager
def tuned_kernels() -> Iterator[None]:
    """cuDNN times its kernels for each new shape. That pays in training, but not for branches' batches of any size."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def place(model: Model, device: torch.device) -> Model:
    return model.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]


class Hardware(TypedDict):
    device: str
    name: str | None
    processes: int
    threads: int
    precision: str


def describe_hardware(accelerator: JobAccelerator) -> Hardware:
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

    def __init__(self, config: InputConfig, device: torch.device, size: Sequence[int] | None = None) -> None:
        self.size = list(size or config["input_size"][1:])
        self.mean = 255 * torch.tensor(config["mean"], device=device).view(-1, 1, 1)
        self.std = 255 * torch.tensor(config["std"], device=device).view(-1, 1, 1)

    def __call__(self, images: Tensor) -> Tensor:
        device = self.mean.device
        images = images.to(device).contiguous(memory_format=memory_format(device))
        images = (images.float() - self.mean) / self.std
        if list(images.shape[2:]) != self.size:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return images
