"""Where a job runs: the devices, the precision and the processes, through Accelerate."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from accelerate import Accelerator, DistributedType, PartialState
from accelerate.state import AcceleratorState, GradientState
from accelerate.tracking import filter_trackers
from accelerate.utils import parse_flag_from_env
from torch import Tensor, nn

from ..config.base import show
from ..config.shared import MachineConfig
from ..errors import InputError, as_input_error
from ..input_config import InputConfig
from ..machine import best_precision, cores, memory_format

# The other processes wait at a barrier while the first downloads the data, checks it, or solves.
PATIENCE = timedelta(hours=12)
AUTOCAST_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Muon needs whole filter banks, and selection and checkpoints need whole models. The keys are Accelerate's names.
SHARDING = {"FSDP": "FSDP", "DEEPSPEED": "DeepSpeed", "MEGATRON_LM": "Megatron-LM"}
Model = TypeVar("Model", bound=nn.Module)


class Machine(NamedTuple):
    """Where a trained model is measured. Only an `accelerator` brings in other processes.

    Args:
        mixed_precision: "no", "bf16" or "fp16".
    """

    device: torch.device
    mixed_precision: str
    accelerator: Accelerator | None = None

    @property
    def is_main_process(self) -> bool:
        return self.accelerator is None or self.accelerator.is_main_process

    def autocast(self) -> torch.autocast:
        dtype = AUTOCAST_TYPES.get(self.mixed_precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)


@contextmanager
def measuring(config: MachineConfig) -> Iterator[Machine]:
    """For a job that trains nothing. It makes no `Accelerator`, so one process of several may run it alone."""
    device = chosen_device(config)
    machine = Machine(device, chosen_precision(config, device), config.accelerator)
    with thread_limit(_threads(config)), _forked_generators(machine.device):
        yield machine


@contextmanager
def runtime(
    config: MachineConfig, log_with: Sequence[str] = (), accumulation_steps: int | None = None
) -> Iterator[Accelerator]:
    """Set the process up for a job that trains, and afterwards as it was before.

    Args:
        log_with: The trackers for `start_trackers`, which must be installed.
    """
    accelerator = config.accelerator
    _check_supported(accelerator)
    with ExitStack() as undo:
        if accelerator is None:
            undo.enter_context(_fresh_state())
            accelerator = _create(config)
            accelerator.log_with = _installed_trackers(log_with)
            accelerator.gradient_accumulation_steps = accumulation_steps or accelerator.gradient_accumulation_steps
        elif log_with:
            raise InputError("Give log_with to your Accelerator, or leave the accelerator out.")
        elif accumulation_steps not in (None, accelerator.gradient_accumulation_steps):
            raise InputError("Give gradient_accumulation_steps to your Accelerator, or leave the accelerator out.")
        if not accelerator.trackers:
            undo.callback(_finish_trackers, accelerator)
        if accelerator.num_processes > 1:
            undo.enter_context(_patient(accelerator.device))
        undo.enter_context(thread_limit(_threads(config)))
        undo.enter_context(_forked_generators(accelerator.device))
        yield accelerator


def _check_supported(accelerator: Accelerator | None) -> None:
    """With no accelerator, this reads what the launcher asked for, as making one may fail on a missing library."""
    if accelerator is None:
        sharding = [name for key, name in SHARDING.items() if parse_flag_from_env(f"ACCELERATE_USE_{key}")]
        is_split = parse_flag_from_env("ACCELERATE_USE_PARALLELISM_CONFIG")
        precision = os.environ.get("ACCELERATE_MIXED_PRECISION")
    else:
        sharding = [name for key, name in SHARDING.items() if accelerator.distributed_type == DistributedType[key]]
        is_split = getattr(accelerator, "parallelism_config", None) is not None
        precision = accelerator.mixed_precision
    if sharding or is_split:
        name = sharding[0] if sharding else "A parallelism config"
        raise InputError(f"{name} is not supported, as each process needs the whole model: use plain multi-GPU (DDP).")
    if precision == "fp8":
        raise InputError("fp8 is not supported, as it covers no convolutions: use bf16.")


@contextmanager
def _fresh_state() -> Iterator[None]:
    """An `Accelerator` fixes the device and the precision for the whole process. Within this, only for the block.

    This is the one use of Accelerate's private state. It does what `_reset_state` does, and then undoes it.
    """
    states = {kind: kind._shared_state for kind in (PartialState, AcceleratorState, GradientState)}
    before = {kind: dict(state) for kind, state in states.items()}
    is_joined = before[PartialState].get("num_processes", 1) > 1
    for kind, state in states.items():
        if not (kind is PartialState and is_joined):  # Processes that are joined stay so, on their devices.
            state.clear()
    try:
        yield
    finally:
        for kind, state in states.items():
            state.clear()
            state.update(before[kind])


def _create(config: MachineConfig) -> Accelerator:
    """The launcher's other choices, such as a compiler, reach it through the environment."""
    device = PartialState(cpu=chosen_device(config).type == "cpu").device
    if config.device not in ("auto", device.type):
        raise InputError(f"--device is {config.device}, and Accelerate runs these processes on {device.type}.")
    return Accelerator(mixed_precision=chosen_precision(config, device))


def chosen_device(config: MachineConfig) -> torch.device:
    if config.accelerator:
        return config.accelerator.device
    if config.device != "auto":
        if not torch.get_device_module(config.device).is_available():
            raise InputError(f"--device is {config.device}, and torch finds no such device here.")
        return torch.device(config.device)
    if parse_flag_from_env("ACCELERATE_USE_CPU"):
        return torch.device("cpu")
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def chosen_precision(config: MachineConfig, device: torch.device) -> str:
    """As Accelerate names it."""
    if config.accelerator:
        return str(config.accelerator.mixed_precision)
    precision = str(config.precision)
    if precision == "auto":
        # `accelerate launch` says "no" when it was told nothing, so only another value is a choice.
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        precision = launched if launched in AUTOCAST_TYPES else best_precision(device)
    if precision == "fp16" and device.type == "cpu":
        raise InputError("fp16 needs a GPU: use --precision bf16 or fp32.")
    return "no" if precision == "fp32" else precision


def _threads(config: MachineConfig) -> int | None:
    """A launcher that was told nothing holds each process to one thread. Each then gets its share of the cores."""
    is_launched = "ACCELERATE_MIXED_PRECISION" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
    if config.threads is None and is_launched and os.getenv("OMP_NUM_THREADS") == "1":
        return max(1, cores() // int(os.getenv("LOCAL_WORLD_SIZE", "1")))
    return config.threads


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    if threads is None:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _forked_generators(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def seed_generators(seed: int, device: torch.device) -> None:
    """Those of the CPU and of the job's device. `torch.manual_seed` would also reset other devices' for good."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def _patient(device: torch.device) -> Iterator[None]:
    """Lengthen the processes' timeout, whoever joined them. NCCL's own is ten minutes."""
    group: Any = torch.distributed.group.WORLD
    before = group._get_backend(device).options._timeout
    group.set_timeout(max(before, PATIENCE))
    try:
        yield
    finally:
        group.set_timeout(before)


def _installed_trackers(names: Sequence[str]) -> list[str]:
    with as_input_error("--log-with", ValueError):
        # Some trackers are refused without a folder, though this writes nothing.
        found = [str(tracker) for tracker in filter_trackers(list(names), ".")]
    missing = set(names) - set(found) - {"all"}
    if missing:
        raise InputError(f"The tracker {min(missing)!r} is not installed.")
    return found


def start_trackers(accelerator: Accelerator, folder: Path, settings: Mapping[str, object]) -> None:
    """Unless the caller has started them. Those that start here finish with the job."""
    if accelerator.log_with and not accelerator.trackers:
        if accelerator.logging_dir is None:
            accelerator.project_configuration.logging_dir = str(folder)
        accelerator.init_trackers("timm-sebow", {name: show(value) for name, value in settings.items()})


def _finish_trackers(accelerator: Accelerator) -> None:
    """`end_training` would also part the processes."""
    while accelerator.trackers:
        accelerator.trackers.pop().finish()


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
