"""Where a run is in its schedule."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from trl_crl.envs import Schedule

Budget = int | Sequence[int] | None


def round_size(num_envs: int, *budgets: int) -> int:
    """The most episodes, up to `num_envs`, in which each task's budget divides evenly.

    A shorter round at a task's end would show every part where the boundary is.
    """
    common = math.gcd(*budgets)
    return next(size for size in range(min(num_envs, common), 0, -1) if common % size == 0)


class Clock:
    """Counts episodes, env steps and finished blocks.

    A block has the schedule's episodes, or else `steps_per_task` or `episodes_per_task`: one number, or
    one for each listed task. A block of steps ends with the round that reaches its total, and any excess
    comes off the next. No round may be longer than a block.
    """

    def __init__(
        self, schedule: Schedule, steps_per_task: Budget = None, episodes_per_task: Budget = None
    ) -> None:
        self.schedule, self.unit = schedule, "step" if steps_per_task else "episode"
        budget = steps_per_task or episodes_per_task or schedule.episodes_per_task
        blocks = len(schedule.order)
        if not isinstance(budget, int):
            places = list(schedule.places or range(blocks))
            if len(budget) != len(set(places)):
                raise ValueError(
                    f"{self.unit}s_per_task has {len(budget)} numbers, for {len(set(places))} tasks"
                )
            if places != [block % len(budget) for block in range(blocks)]:
                raise ValueError(
                    f"{self.unit}s_per_task can only be a list if the tasks come in their listed order"
                )
        self.budgets = [
            budget if isinstance(budget, int) else budget[block % len(budget)] for block in range(blocks)
        ]
        self.ends = list(itertools.accumulate(self.budgets))
        self.episode = 0
        self.steps: int | None = 0  # Unknown if a stored run did not record it.
        self.at_boundary = True

    @property
    def position(self) -> int:
        """In the `unit` of the budget."""
        return (self.steps or 0) if self.unit == "step" else self.episode

    @property
    def block(self) -> int:
        """How many blocks are over."""
        return bisect.bisect(self.ends, self.position)

    @property
    def finished(self) -> bool:
        return self.position >= self.ends[-1]

    def upcoming(self, count: int) -> tuple[list[int], Tensor]:
        """The tasks and goals of the next `count` episodes, or of as many as the block has left."""
        block, by_steps = self.block, self.unit == "step"
        left, budget = self.ends[block] - self.position, self.budgets[block]
        places = [
            self.schedule.episode_at(
                block + 1 - Fraction(left - (0 if by_steps else env), budget), self.episode + env
            )
            for env in range(count if by_steps else min(count, left))
        ]
        return list(map(self.schedule.task, places)), torch.stack(list(map(self.schedule.goal, places)))

    def advance(self, lengths: Sequence[int]) -> list[tuple[int, int | None]]:
        """Count a round of episodes. Returns the totals of episodes and of steps after each."""
        totals, before = [], self.block
        for length in lengths:
            self.episode, self.steps = self.episode + 1, None if self.steps is None else self.steps + length
            totals.append((self.episode, self.steps))
        self.at_boundary = self.block > before
        return totals

    def state_dict(self) -> dict[str, Any]:
        return {"episode": self.episode, "steps": self.steps, "at_boundary": self.at_boundary}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.episode, self.steps = state["episode"], state["steps"]
        self.at_boundary = state["at_boundary"] if self.unit == "step" else self.episode in (0, *self.ends)
