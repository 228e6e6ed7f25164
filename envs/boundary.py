"""Where an env's outputs are copied, shaped and checked."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trl_crl.errors import RunError


class Fault(RunError):
    """What is wrong with an env, or with the one at `row` of a batch. `TaskEnv` adds the task and step."""

    def __init__(self, what: str, row: int = 0, step: int | None = None) -> None:
        super().__init__(what)
        self.row, self.step = row, step


def conformed(name: str, value: Any, width: int, like: Tensor) -> Tensor:
    """A copy of `value` as [N, `width`], with the length, type and device of `like`."""
    try:
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value, float))
    except TypeError, ValueError, RuntimeError:
        raise Fault(f"its {name} must be numbers, not {type(value).__name__}") from None
    shape = (len(like), width)
    if tensor.shape != shape:
        # Nothing is broadcast, since that would hand one env's value to the others.
        if tensor.squeeze().shape != tuple(size for size in shape if size != 1):
            raise Fault(f"its {name} must have shape {list(shape)}, not {list(tensor.shape)}")
        tensor = tensor.reshape(shape)
    return tensor.to(like, copy=True)


def conformed_flag(name: str, value: Any, live: Tensor) -> Tensor:
    """As `conformed`, for a flag. One that is NaN would otherwise count as true."""
    if isinstance(value, Tensor) and value.dtype == torch.bool:
        return conformed(name, value, 1, live)
    number = conformed(name, value, 1, live.float())
    if live.device.type == "cpu":
        check_finite({name: number}, live)
    return number != 0


def check_finite(quantities: Mapping[str, Tensor], live: Tensor | bool = True) -> None:
    """Stop at the first NaN or infinity that is `live`. The quantities are all [N, size] or [N, T, size]."""
    if math.isfinite(sum(values.sum().item() for values in quantities.values())):
        return
    faults = []
    for name, values in quantities.items():
        for *step, row, entry in (~values.isfinite() & live).movedim(0, -2).nonzero()[:1].tolist():
            value = values[(row, *step, entry)].item()
            what = f"the {name} is {'NaN' if math.isnan(value) else value}"
            where = f" in entry {entry}" if values.shape[-1] > 1 else ""
            faults.append(Fault(what + where, row, step[0] + 1 if step else None))
    if faults:
        raise min(faults, key=lambda fault: fault.step or 0)
