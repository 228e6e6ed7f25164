"""Schedules say which task each training episode belongs to."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Schedule:
    """Blocks of `episodes_per_task` episodes. Block i trains on the task `goals[order[i]]`."""

    goals: Tensor
    order: tuple[int, ...]
    episodes_per_task: int

    @property
    def episodes(self) -> int:
        return len(self.order) * self.episodes_per_task

    def task(self, episode: int) -> int:
        """The task of an episode, counting from 0."""
        return self.order[episode // self.episodes_per_task]


def rotate(
    goal_radius: float, tasks: int, episodes_per_task: int, start_angle: float = 0.0, turns: float = 1.0
) -> Schedule:
    """Goals in equal steps round a circle. One more step would complete `turns` turns."""
    for name, count in (("tasks", tasks), ("episodes_per_task", episodes_per_task)):
        if count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    if tasks > 10_000:
        raise ValueError(f"tasks must be at most 10000, since each is evaluated after each, not {tasks}")
    angles = start_angle + 2 * math.pi * turns * torch.arange(tasks, dtype=torch.float64) / tasks
    goals = goal_radius * torch.stack([angles.cos(), angles.sin()], -1)
    return Schedule(goals, tuple(range(tasks)), episodes_per_task)


def shuffled(
    goal_radius: float,
    tasks: int,
    episodes_per_task: int,
    start_angle: float = 0.0,
    turns: float = 1.0,
    seed: int = 0,
) -> Schedule:
    """The blocks of `rotate`, in a seeded random order."""
    schedule = rotate(goal_radius, tasks, episodes_per_task, start_angle, turns)
    order = torch.randperm(tasks, generator=torch.Generator().manual_seed(seed))
    return replace(schedule, order=tuple(order.tolist()))


class _Interleaved(Schedule):
    def task(self, episode: int) -> int:
        return self.order[episode % len(self.order)]


def interleaved(
    goal_radius: float,
    tasks: int,
    episodes_per_task: int,
    start_angle: float = 0.0,
    turns: float = 1.0,
    seed: int = 0,
) -> Schedule:
    """The episodes of `shuffled`, with the task changing at each one. Blocks only space the evaluations."""
    schedule = shuffled(goal_radius, tasks, episodes_per_task, start_angle, turns, seed)
    return _Interleaved(schedule.goals, schedule.order, episodes_per_task)
