"""Schedules say which task each training episode belongs to.

In each, `tasks` is a count of goals in equal steps round a circle, or else a list of the goals themselves.
A goal that comes again is the same task, revisited.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import torch
from torch import Tensor

from trl_crl.envs.tasks import MOST_TASKS, Listed, Tasks


@dataclass(frozen=True)
class Schedule:
    """Blocks of `episodes_per_task` episodes. Block i trains on the task `goals[order[i]]`."""

    goals: Tensor
    order: tuple[int, ...]
    episodes_per_task: int
    # Each block's place in the list or circle that it came from.
    places: tuple[int, ...] = field(default=(), kw_only=True, repr=False)

    @property
    def episodes(self) -> int:
        return len(self.order) * self.episodes_per_task

    def task(self, episode: int) -> int:
        """The task of an episode, counting from 0."""
        return self.order[episode // self.episodes_per_task]

    def goal(self, episode: int) -> Tensor:
        return self.goals[self.task(episode)]

    def episode_at(self, blocks: Fraction, played: int) -> int:
        """Whose task is due, whatever the budget: `blocks` in, after `played` episodes."""
        return math.floor(blocks * self.episodes_per_task)

    def unmerged(self) -> Schedule:
        """With a repeated goal as a task of its own, which is how runs of version 0.1.0 number them."""
        tasks = dict(sorted(zip(self.places, self.order, strict=True)))
        return replace(self, goals=self.goals[list(tasks.values())], order=self.places)


def explicit(tasks: Listed, episodes_per_task: int) -> Schedule:
    """The given tasks, in the given order. Each is a number, a list of numbers, a name or a dict."""
    _check_counts(len(tasks), episodes_per_task)
    listed = Tasks(tasks)
    goals = [torch.from_numpy(listed.vector(task)) for task in tasks]
    if len({len(goal) for goal in goals}) > 1 or not len(goals[0]):
        raise ValueError("tasks must all have the same number of entries, at least 1")
    return _in_turn(torch.stack(goals), [tuple(goal.tolist()) for goal in goals], episodes_per_task)


def rotate(
    goal_radius: float | None,
    tasks: int | Listed,
    episodes_per_task: int,
    start_angle: float = 0.0,
    turns: float = 1.0,
) -> Schedule:
    """Each task in turn. On a circle, one more step would complete `turns` turns."""
    if not isinstance(tasks, int):
        if (start_angle, turns) != (0, 1):
            raise ValueError("tasks is a list, so start_angle and turns must stay at 0 and 1")
        return explicit(tasks, episodes_per_task)
    if goal_radius is None:
        raise ValueError(f"tasks must be a list such as [0.5,1.5], not {tasks}: the env has no goal_radius")
    _check_counts(tasks, episodes_per_task)
    goals = _on_circle(goal_radius, start_angle, turns * torch.arange(tasks, dtype=torch.float64), tasks)
    bearings = [round(turns * step % tasks, 9) % tasks for step in range(tasks)]
    return _in_turn(goals, bearings, episodes_per_task)


def shuffled(
    goal_radius: float | None,
    tasks: int | Listed,
    episodes_per_task: int,
    start_angle: float = 0.0,
    turns: float = 1.0,
    seed: int = 0,
) -> Schedule:
    """The blocks of `rotate`, in a seeded random order."""
    schedule = rotate(goal_radius, tasks, episodes_per_task, start_angle, turns)
    places = torch.randperm(len(schedule.order), generator=torch.Generator().manual_seed(seed)).tolist()
    return replace(schedule, order=tuple(schedule.order[place] for place in places), places=tuple(places))


def cycle(
    goal_radius: float | None,
    tasks: int | Listed,
    episodes_per_task: int,
    start_angle: float = 0.0,
    turns: float = 1.0,
    cycles: int = 2,
) -> Schedule:
    """The blocks of `rotate`, `cycles` times over."""
    if not 1 <= cycles <= MOST_TASKS:
        raise ValueError(f"cycles must be from 1 to {MOST_TASKS}, not {cycles}")
    schedule = rotate(goal_radius, tasks, episodes_per_task, start_angle, turns)
    return replace(schedule, order=schedule.order * cycles, places=schedule.places * cycles)


def alone(goal_radius: float | None, tasks: int | Listed, episodes_per_task: int, only: int = 0) -> Schedule:
    """The tasks of `rotate`, of which just the one numbered `only` is trained."""
    schedule = rotate(goal_radius, tasks, episodes_per_task)
    if not 0 <= only < len(schedule.goals):
        raise ValueError(f"only must be a task's number, from 0 to {len(schedule.goals) - 1}, not {only}")
    return replace(schedule, order=(only,), places=(0,))


class _Interleaved(Schedule):
    def task(self, episode: int) -> int:
        return self.order[episode % len(self.order)]

    def episode_at(self, blocks: Fraction, played: int) -> int:
        return played


def interleaved(
    goal_radius: float | None,
    tasks: int | Listed,
    episodes_per_task: int,
    start_angle: float = 0.0,
    turns: float = 1.0,
    seed: int = 0,
) -> Schedule:
    """The episodes of `shuffled`, with the task changing at each one. Blocks only space the evaluations."""
    schedule = shuffled(goal_radius, tasks, episodes_per_task, start_angle, turns, seed)
    return _Interleaved(schedule.goals, schedule.order, episodes_per_task, places=schedule.places)


@dataclass(frozen=True)
class _Drifting(Schedule):
    circle: tuple[float, float, float] | None

    def goal(self, episode: int) -> Tensor:
        place = episode * (len(self.order) - 1) / max(1, self.episodes - 1)
        if self.circle is None:
            before, after = self.order[math.floor(place)], self.order[math.ceil(place)]
            return self.goals[before].lerp(self.goals[after], place % 1)
        radius, start_angle, turns = self.circle
        return _on_circle(radius, start_angle, self.goals.new_tensor(turns * place), len(self.order))


def drift(
    goal_radius: float | None,
    tasks: int | Listed,
    episodes_per_task: int,
    start_angle: float = 0.0,
    turns: float = 1.0,
) -> Schedule:
    """The goal moves at each episode, from the first of `rotate`'s tasks through the others to the last.

    It follows the circle, or straight lines between listed tasks, and passes task i during block i.
    """
    schedule = rotate(goal_radius, tasks, episodes_per_task, start_angle, turns)
    if not isinstance(tasks, int) and Tasks(tasks).one_hot:
        raise ValueError("tasks must be numbers, or dicts of numbers, for there to be a way between them")
    circle = (goal_radius, start_angle, turns) if goal_radius and isinstance(tasks, int) else None
    return _Drifting(schedule.goals, schedule.order, episodes_per_task, circle, places=schedule.places)


def _in_turn(goals: Tensor, identities: Sequence[Hashable], episodes_per_task: int) -> Schedule:
    """A block for each of `goals`. Those with equal `identities` are one task."""
    firsts: dict[Hashable, int] = {}
    for place, identity in enumerate(identities):
        firsts.setdefault(identity, place)
    tasks = {identity: task for task, identity in enumerate(firsts)}
    order = tuple(tasks[identity] for identity in identities)
    return Schedule(goals[list(firsts.values())], order, episodes_per_task, places=tuple(range(len(order))))


def _on_circle(radius: float, start_angle: float, steps: Tensor, steps_per_turn: int) -> Tensor:
    angles = start_angle + 2 * math.pi * steps / steps_per_turn
    return radius * torch.stack([angles.cos(), angles.sin()], -1)


def _check_counts(tasks: int, episodes_per_task: int) -> None:
    for name, count in (("tasks", tasks), ("episodes_per_task", episodes_per_task)):
        if count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    if tasks > MOST_TASKS:
        raise ValueError(
            f"tasks must be at most {MOST_TASKS}, since each is evaluated after each, not {tasks}"
        )
