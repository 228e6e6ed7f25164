"""What this machine can do."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import torch


@functools.cache
def cpu_capabilities() -> Mapping[str, Any]:
    return torch.cpu.get_capabilities()


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(cpu_capabilities().get(unit) for unit in ("avx512_bf16", "amx_bf16"))


def has_own_bf16(threads: int) -> bool:
    """Whether a compiled update makes its own bf16 products. Only oneDNN's use more threads, or AMX."""
    has = cpu_capabilities().get
    return bool(has("avx512_bf16")) and not has("amx_bf16") and threads == 1


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu = cpu_capabilities()
    return f"{cpu['cpu_name']}, {cpu['num_logical_cores']} cores, {torch.backends.cpu.get_cpu_capability()}"
