"""What this machine can do."""

import functools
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


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu = cpu_capabilities()
    return f"{cpu['cpu_name']}, {cpu['num_logical_cores']} cores, {torch.backends.cpu.get_cpu_capability()}"
