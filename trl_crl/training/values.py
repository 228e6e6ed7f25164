"""Compares, saves and restores whatever a user's part keeps in an attribute, without pickling it."""

from collections import deque
from collections.abc import Mapping
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

LIBRARIES = ("builtins", "logging", "numpy", "tensordict", "torch", "torchrl", "trl_crl")
SEQUENCES = {"list": list, "tuple": tuple, "set": set, "deque": deque}
Scalar = bool | int | float | str | None
Array = np.ndarray | np.generic


class UnsaveableError(Exception):
    """Names the class of an object that only pickling could bring back."""


def is_users(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] not in LIBRARIES and hasattr(value, "__dict__")


def members(value: Any, seen: set[int] | None = None) -> list[Any]:
    """`value` and all that it holds. Modules are watched in their own right, and are not opened."""
    seen = set() if seen is None else seen
    if isinstance(value, Scalar | Array | Tensor) or id(value) in seen:
        return [value]
    seen.add(id(value))
    if isinstance(value, Mapping | TensorDictBase):
        inside = [part for pair in value.items() for part in pair]
    elif isinstance(value, list | tuple | set | deque):
        inside = list(value)
    else:
        inside = list(vars(value).values()) if _is_record(value) else []
    return [value, *(member for part in inside for member in members(part, seen))]


def identity(value: Any) -> list[Any]:
    """Equal for two values only if a compiled update would work the same on both."""

    def mark(member: Any) -> Any:
        if isinstance(member, Tensor | Array):
            return member.data_ptr() if isinstance(member, Tensor) else member.tobytes()
        if isinstance(member, Mapping | TensorDictBase | list | tuple | set | deque):
            return type(member)
        return repr(member) if isinstance(member, Scalar) else id(member)

    return list(map(mark, members(value)))


def saved(value: Any, built: Mapping[int, str]) -> tuple[Any, ...]:
    """As plain data. `built` names, by id, the objects that a resumed run will have made again."""
    if isinstance(value, Array):
        return "array", value.tolist(), str(value.dtype)
    if isinstance(value, Scalar):
        return "scalar", value
    if isinstance(value, Tensor):
        return "tensor", built.get(id(value)), value.detach()
    if isinstance(value, TensorDictBase) and not isinstance(value, nn.Module):
        return "tensordict", saved(value.to_dict(), built), list(value.batch_size)
    if isinstance(value, dict):
        return "dict", built.get(id(value)), [saved(pair, built) for pair in value.items()]
    if type(value) in SEQUENCES.values():
        limit = [value.maxlen] if isinstance(value, deque) else []
        return type(value).__name__, [saved(part, built) for part in value], limit
    if id(value) not in built:
        raise UnsaveableError(type(value).__name__)
    return "built", built[id(value)], saved(_state(value), built)


def loaded(entry: tuple[Any, ...], built: Mapping[str, Any], device: torch.device) -> Any:
    match entry:
        case "scalar", value:
            return value
        case "array", values, dtype:
            return np.array(values, dtype)[()]
        case "tensor", name, values:
            if name is None:
                return values.to(device, copy=True)
            if not built[name].cpu().equal(values):  # In place, since others may share its memory.
                built[name].detach().copy_(values)
            return built[name]
        case "tensordict", entries, shape:
            return TensorDict(loaded(entries, built, device), shape)
        case "dict", name, pairs:
            mapping = built[name] if name else {}  # It may be of a subclass.
            items = [loaded(pair, built, device) for pair in pairs]
            mapping.clear()
            mapping.update(items)
            return mapping
        case "built", name, state:
            _set_state(built[name], loaded(state, built, device))
            return built[name]
    kind, parts, limit = entry
    return SEQUENCES[kind]([loaded(part, built, device) for part in parts], *limit)


def _is_record(value: Any) -> bool:
    opaque = isinstance(value, nn.Module | type | FunctionType | MethodType | ModuleType)
    return isinstance(value, SimpleNamespace) or (is_users(value) and not opaque)


def _state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
        return value.state_dict()
    if isinstance(value, nn.Module):  # Such as a teacher, kept in a list so that it is not trained.
        return dict(value.named_parameters()) | dict(value.named_buffers())
    return dict(vars(value)) if _is_record(value) else None


def _set_state(value: Any, state: Any) -> None:
    if state is None:
        return
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = state
    elif isinstance(value, torch.Generator):
        value.set_state(state.cpu())
    elif isinstance(value, nn.Module):
        own = dict(value.named_parameters()) | dict(value.named_buffers())
        for name in (name for name in state.keys() & own.keys() if own[name].shape == state[name].shape):
            own[name].detach().copy_(state[name])
    elif _is_record(value):
        vars(value).update(state)
    else:
        value.load_state_dict(state)
