"""A sequence whose tasks are different Gymnasium envs."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import torch

from trl_crl.envs.external import External, registered
from trl_crl.envs.tasks import Tasks

_checked: set[tuple[Any, str]] = set()


class EnvSequence(External, trusted=True):
    """Each task is a Gymnasium id or, with `make`, what that builds: `make(name)` or `make(**a_dict)`.

    Their actions must be the same, and their observations of one shape. The copies are stepped by as many
    processes as torch has threads. Each keeps a simulator for every task that it has met.
    """

    most_copies = 4

    def __init__(
        self,
        num_envs: int = 1,
        *,
        listed: Tasks,
        horizon: int,
        make: Callable | None = None,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        if not listed.named:
            raise ValueError("name is a sequence of envs, so schedule.tasks must list names or dicts")
        build = functools.partial(_build, make, horizon)
        if (key := (make, json.dumps(listed.named))) not in _checked:
            _check_spaces(build, listed)
            _checked.add(key)
        super().__init__(
            num_envs,
            make=lambda: _Switching(build, listed.named[0]),
            set_task=_Switching.switch,
            horizon=horizon,
            task_size=len(listed.meaning),
            listed=listed,
            processes=torch.get_num_threads(),
            reveal_task=reveal_task,
            dtype=dtype,
            device=device,
        )
        self._name = getattr(make, "__name__", "sequence")
        self.set_task(listed.vector(listed.named[0]).tolist())


class _Switching(gymnasium.Wrapper):
    def __init__(self, build: Callable[[Any], gymnasium.Env], first: Any) -> None:
        super().__init__(build(first))
        self._build, self._envs = build, {repr(first): self.env}

    def switch(self, task: Any) -> None:
        if repr(task) not in self._envs:
            self._envs[repr(task)] = self._build(task)
        self.env = self._envs[repr(task)]

    def close(self) -> None:
        for env in self._envs.values():
            env.close()


def _build(make: Callable | None, horizon: int, task: Any) -> gymnasium.Env:
    if make is None:
        options = dict(task) if isinstance(task, Mapping) else {"id": task}
        return registered(str(options.pop("id", None)), horizon)(**options)
    return make(**task) if isinstance(task, Mapping) else make(task)


def _check_spaces(build: Callable[[Any], gymnasium.Env], listed: Tasks) -> None:
    """Every task is built now, so that none fails hours into a run."""
    first = None
    for task in listed.named:
        try:
            env = build(task)
        except (gymnasium.error.Error, TypeError) as error:
            raise ValueError(f"make failed on the task {task}: {str(error).rstrip('.')}") from error
        spaces = (
            env.action_space,
            env.observation_space.shape,
            gymnasium.spaces.flatdim(env.observation_space),
        )
        env.close()
        if spaces != (first := first or spaces):
            raise ValueError(
                f"make must give every task the same spaces, but {task} has actions {spaces[0]} and "
                f"{spaces[2]} observed numbers, and {listed.named[0]} has {first[0]} and {first[2]}"
            )
