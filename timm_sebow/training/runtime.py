"""Where a job runs: the devices, the precision and the processes, through Accelerate."""

import ctypes
import os
import platform
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import Accelerator, PartialState
from accelerate.utils import parse_flag_from_env
from torch import Tensor
from tqdm import tqdm

from ..errors import InputError, summary
from ..machine import best_precision, cores


def create_accelerator(
    precision: str = "auto", threads: int | None = None, log_with: Sequence[str] = ()
) -> Accelerator:
    state = PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"))
    if precision == "auto":
        # `accelerate launch` says "no" when it was told nothing, so only another value is a choice.
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        precision = launched if launched != "no" else best_precision(state.device)
    if precision == "fp16" and state.device.type == "cpu":
        raise InputError("fp16 needs a GPU: use --precision bf16 or fp32.")
    if threads is None and state.num_processes == 1 and "ACCELERATE_MIXED_PRECISION" in os.environ:
        # It also holds a lone process to one thread when it was told nothing.
        threads = cores() if os.environ.get("OMP_NUM_THREADS") == "1" else None
    if threads:
        torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    keep_freed_memory()
    try:
        # Trackers are refused without a folder. Nothing is written until the job has set its own and starts them.
        accelerator = Accelerator(
            mixed_precision="no" if precision == "fp32" else precision, log_with=list(log_with) or None, project_dir="."
        )
    except ValueError as error:
        raise InputError(f"Accelerate cannot start: {summary(error)}.") from error
    if missing := set(log_with) - {str(tracker) for tracker in accelerator.log_with} - {"all"}:
        raise InputError(f"The tracker {min(missing)!r} is not installed.")
    return accelerator


def keep_freed_memory() -> None:
    """glibc returns every large block to the system, so each step would fault its activations in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_mmap_max, 0)
        mallopt(m_trim_threshold, 2**31 - 1)


def say(text: str) -> None:
    """Print above the progress bar, from the first process only."""
    if PartialState().is_main_process:
        with tqdm.external_write_mode():
            print(text, flush=True)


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
    """uint8 images [B, 3, H, W] -> a model's input: on its device, normalised, channels-last, and of `size`."""

    def __init__(self, config: dict[str, Any], device: torch.device, size: Sequence[int] | None = None) -> None:
        self.size = list(size or config["input_size"][1:])
        self.mean, self.std = (255 * torch.tensor(config[key], device=device).view(-1, 1, 1) for key in ("mean", "std"))

    def __call__(self, images: Tensor) -> Tensor:
        images = images.to(self.mean.device, non_blocking=True).contiguous(memory_format=torch.channels_last)
        images = (images.float() - self.mean) / self.std
        if list(images.shape[2:]) != self.size:
            images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return images
