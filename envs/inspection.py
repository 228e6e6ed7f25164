"""Evidence, from an outside env's attributes, that its task is not reaching it."""

import inspect
import io
import pickle
from types import CodeType
from typing import Any

import numpy as np
from torch import Tensor
from torchrl.envs import EnvBase

from trl_crl.envs.adapters import Adapter, layers

# Each attribute's content, by its layer of wrappers and its name. None is one that cannot be read.
State = dict[tuple[int, str], bytes | None]


def why_task_is_lost(adapter: Adapter, first: np.ndarray, second: np.ndarray) -> str | None:
    """The cause, if one can be shown. `adapter` must be that of one env, which has had no task yet."""
    stack = layers(adapter.env)
    batched = isinstance(adapter.env, EnvBase) and bool(adapter.env.batch_size)

    def state_after(goal: np.ndarray, reset: bool) -> State:
        adapter.set_task(goal[None].copy() if batched else goal.copy())
        if reset:
            adapter.restart(0, np.ones(1, bool))
        return _state(stack)

    existing = _state(stack)
    written = _changed(state_after(first, reset=False), state_after(second, reset=False))
    if not written:
        return None
    names = ", ".join(sorted(name for _, name in written))
    if all(key not in existing and _is_unread(stack, *key) for key in written):
        owner = type(stack[min(written)[0]]).__name__
        return (
            f"set_task only adds the attribute {names} to {owner}, which never reads it. "
            "Write to an attribute that env.unwrapped has"
        )
    once, again, other = (state_after(goal, reset=True) for goal in (first, first, second))
    # What changes at any reset, such as a count of them, says nothing about the task.
    surviving = _changed(again, other) - (_changed(once, again) - written)
    if not surviving and None not in other.values():
        return f"reset overwrites {names}, which set_task had set just before it. Let reset keep the task"
    return None


def _state(stack: list[Any]) -> State:
    return {
        (depth, name): _content(value, stack)
        for depth, layer in enumerate(stack)
        for name, value in vars(layer).items()
    }


def _content(value: Any, stack: list[Any]) -> bytes | None:
    class Reader(pickle.Pickler):
        def persistent_id(self, part: Any) -> str | None:
            if inspect.isfunction(part) or any(part is layer for layer in stack):
                return str(id(part))
            # A pickled tensor holds its address.
            return str(part.tolist()) if isinstance(part, Tensor) else None

    try:
        Reader(content := io.BytesIO()).dump(value)
    except Exception:  # Objects refuse to be pickled with errors of every kind.
        return None
    return content.getvalue()


def _changed(before: State, after: State) -> set[tuple[int, str]]:
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def _is_unread(stack: list[Any], depth: int, name: str) -> bool:
    """Whether no code of that layer, or of the wrappers round it, names the attribute."""
    if depth == len(stack) - 1 and not type(stack[depth]).__module__.startswith(("gymnasium.", "torchrl.")):
        return False  # A user's own env may hand itself to any function.
    functions = (
        getattr(member, "fget", member)
        for layer in stack[: depth + 1]
        for holder in (layer, *type(layer).__mro__)
        for member in vars(holder).values()
    )
    return not any(_mentions(each.__code__, name) for each in functions if inspect.isfunction(each))


def _mentions(code: CodeType, name: str) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return name in (*code.co_names, *code.co_consts) or any(_mentions(each, name) for each in inner)
