"""Where a run is in its schedule."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from trl_crl.envs import Schedule


def round_size(num_envs: int, episodes_per_task: int) -> int:
    """The most episodes, up to `num_envs`, in which a task divides evenly.

    A shorter round at a task's end would show every part where the boundary is.
    """
    return next(
        size for size in range(min(num_envs, episodes_per_task), 0, -1) if episodes_per_task % size == 0
    )


class Clock:
    """Counts episodes, env steps and finished blocks. A block has its episodes, or `steps_per_task`.

    A block of steps ends with the round that reaches its total, and any excess comes off the next.
    No round may be longer than a block.
    """

    def __init__(self, schedule: Schedule, steps_per_task: int | None = None) -> None:
        self.schedule, self._counts_steps = schedule, steps_per_task is not None
        self.per_task = steps_per_task or schedule.episodes_per_task
        self.episode = self.block = 0
        self.steps: int | None = 0  # Unknown if a stored run did not record it.
        self.at_boundary = True

    @property
    def unit(self) -> str:
        return "step" if self._counts_steps else "episode"

    @property
    def position(self) -> int:
        """In the `unit` of the budget."""
        return (self.steps or 0) if self._counts_steps else self.episode

    @property
    def finished(self) -> bool:
        return self.block == len(self.schedule.order)

    def upcoming(self, count: int) -> tuple[list[int], Tensor]:
        """The tasks and goals of the next `count` episodes, or of as many as the block has left."""
        if self._counts_steps:
            share = min(self.position / self.per_task - self.block, 1 - 1e-9)
            places = [
                self.schedule.episode_at(self.block + share, self.episode + env) for env in range(count)
            ]
        else:
            places = list(range(self.episode, min(self.episode + count, (self.block + 1) * self.per_task)))
        return list(map(self.schedule.task, places)), torch.stack(list(map(self.schedule.goal, places)))

    def advance(self, lengths: Sequence[int]) -> list[tuple[int, int | None]]:
        """Count a round of episodes. Returns the totals of episodes and of steps after each."""
        totals = []
        for length in lengths:
            self.episode, self.steps = self.episode + 1, None if self.steps is None else self.steps + length
            totals.append((self.episode, self.steps))
        self.at_boundary = self.position >= (self.block + 1) * self.per_task
        self.block += self.at_boundary
        return totals

    def state_dict(self) -> dict[str, Any]:
        return {"episode": self.episode, "steps": self.steps, "at_boundary": self.at_boundary}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.episode, self.steps = state["episode"], state["steps"]
        self.block, into_block = divmod(self.position, self.per_task)
        self.at_boundary = state["at_boundary"] if self._counts_steps else into_block == 0
