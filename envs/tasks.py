"""Tasks as users list them, and as the vectors that schedules, tables and the oracle hold."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

# In this order, so that a number in quotes is still a number.
Listed = Annotated[
    Sequence[float] | Sequence[Sequence[float]] | Sequence[str] | Sequence[dict[str, Any]],
    Field(union_mode="left_to_right"),
]
MOST_TASKS = 10_000


class Tasks:
    """Numbers stand for themselves, and so do dicts of numbers that all have the same keys.

    Names, and any other dicts, are `one_hot`. `meaning` has the key or the task of each entry of a vector.
    """

    def __init__(self, listed: Listed = ()) -> None:
        self.named = list(
            {json.dumps(task, sort_keys=True): task for task in listed if _is_named(task)}.values()
        )
        keys = sorted(self.named[0]) if self.named and isinstance(self.named[0], Mapping) else []
        self.one_hot = not all(_is_numeric(task, keys) for task in self.named)
        self.meaning: list[Any] = self.named if self.one_hot else keys

    def vector(self, task: Any) -> np.ndarray:
        """Numbers are taken to be the vector already."""
        if not _is_named(task):
            return np.array(task, float).flatten()
        if self.one_hot and task in self.named:
            return np.eye(1, len(self.named), self.named.index(task))[0]
        if not self.one_hot and _is_numeric(task, self.meaning):
            return np.array([task[key] for key in self.meaning], float)
        known = self.named if self.one_hot else f"numbers for {self.meaning}" if self.named else "numbers"
        raise ValueError(f"tasks of this run are {known}, not {task!r}")

    def task(self, vector: Sequence[float]) -> Any:
        """The name or dict that `vector` stands for. A listed one comes back without rounding."""
        rounded = np.array(vector, np.float32)
        for task in self.named:
            if (self.vector(task).astype(np.float32) == rounded).all():
                return copy.deepcopy(task)
        if self.one_hot:
            raise ValueError(f"{vector} is none of the tasks {self.named}")
        return dict(zip(self.meaning, vector, strict=True))


def drawn(count: int, between: Sequence[Any], seed: int | Sequence[int] = 0) -> list[list[float]]:
    """`count` tasks, uniform in the box from `between[0]` to `between[1]`. More would begin with the same."""
    corners = [np.array(corner, float).flatten() for corner in between]
    if len(corners) != 2 or corners[0].shape != corners[1].shape or (corners[0] > corners[1]).any():
        raise ValueError(f"between must be the lowest task and then the highest, not {list(between)}")
    if not 0 <= count <= MOST_TASKS:
        raise ValueError(f"between draws 0 to {MOST_TASKS} tasks, not {count}")
    return np.random.default_rng(seed).uniform(corners[0], corners[1], (count, len(corners[0]))).tolist()


def _is_named(task: Any) -> bool:
    return isinstance(task, str | Mapping)


def _is_numeric(task: Any, keys: Sequence[str]) -> bool:
    has_keys = bool(keys) and isinstance(task, Mapping) and task.keys() == set(keys)
    return has_keys and all(type(value) in (int, float) for value in task.values())
