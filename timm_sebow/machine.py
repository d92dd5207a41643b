"""What this process may use."""

import ctypes
import gc
import os
import platform

import psutil
import torch


def cores() -> int:
    """Physical cores, within the process's affinity."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def cpu_has_bf16() -> bool:
    """Without instructions of its own, bf16 is emulated and far slower than fp32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def best_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and cpu_has_bf16() else "fp32"


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but on MPS its BatchNorm and pooling gradients are wrong (pytorch 175189, 175190)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def beside(values: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Values from the host, on the other's device. A plain copy to a GPU would wait for all the work queued there."""
    # MPS may read them after they are freed.
    return values.to(other.device, non_blocking=other.device.type != "mps")


def keep_freed_memory() -> None:
    """glibc returns every large block to the system, so each step would fault its activations in again.

    This cannot be undone, so it is for a process that we own.
    """
    gc.freeze()  # Or each full collection, and the exit, would walk all that the libraries have made.
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold = -1
        m_mmap_max = -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_mmap_max, 0)
        mallopt(m_trim_threshold, 2**31 - 1)
