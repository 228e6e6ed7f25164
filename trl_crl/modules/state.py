"""A recurrent state: a tensor with a row for each episode, or a tuple of states."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

State = Tensor | Sequence[Any]


def leaves(state: State) -> list[Tensor]:
    if isinstance(state, Tensor):
        return [state]
    if not isinstance(state, tuple | list):
        raise ValueError(f"encoder's state must be a tensor or a tuple of states, not {type(state).__name__}")
    return [leaf for part in state for leaf in leaves(part)]


def map_states(function: Callable[..., Tensor], first: Any, *others: Any) -> Any:
    if isinstance(first, Tensor):
        return function(first, *others)
    parts = [map_states(function, *group) for group in zip(first, *others, strict=True)]
    return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)


def choose(condition: Tensor, chosen: State, other: State) -> Any:
    """`chosen` in the rows where `condition` [B, 1] holds, and `other` elsewhere."""
    return map_states(
        lambda yes, no: torch.where(condition.view(-1, *[1] * (yes.ndim - 1)), yes, no), chosen, other
    )


def pack(state: State, dtype: torch.dtype) -> Tensor:
    """As one row for each episode."""
    return torch.cat([leaf.reshape(len(leaf), -1).to(dtype) for leaf in leaves(state)], -1)


def unpack(packed: Tensor, like: State) -> Any:
    parts: Iterator[Tensor] = iter(packed.split([leaf[0].numel() for leaf in leaves(like)], -1))
    return map_states(lambda leaf: next(parts).reshape(leaf.shape).to(leaf.dtype), like)
