"""Several episodes on one task, between which an agent keeps its memory."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from trl_crl.envs.base import Entries, TaskEnv


class Trials(TaskEnv, trusted=True):
    """`episodes` episodes of `env` in a row, as one. Only the last one's end is an end.

    The observation gains a last entry: how many of them are over. A step that ends an earlier one brings its
    own reward and the next one's first observation. "raw_observation" is without that entry.
    """

    def __init__(self, env: TaskEnv, episodes: int) -> None:
        if episodes < 1:
            raise ValueError(f"episodes must be at least 1, not {episodes}")
        super().__init__(
            env.batch_size[0],
            observation_size=env.observation_spec["observation"].shape[-1] + 1,
            action_size=env.action_spec.shape[-1],
            first_goal=env._goal[0].tolist(),
            horizon=env.horizon * episodes,
            discrete=env.discrete,
            reveal_task=env.reveal_task,
            dtype=env._goal.dtype,
            device=env.device,
        )
        self.env, self.episodes_per_trial, self.holds_copies = env, episodes, env.holds_copies
        raw = env.untransformed.observation_spec["observation"]
        self.observation_spec = self.observation_spec.clone().set("raw_observation", raw.clone())
        self._next_goal, self._over = env._next_goal, torch.zeros_like(self._step_count)
        self._shown, self._raw = env._last_seen, raw.zero()

    @property
    def untransformed(self) -> TaskEnv:
        return self.env.untransformed

    @property
    def runs_outside_code(self) -> bool:
        return self.env.runs_outside_code

    def set_task(self, goals: Tensor | Sequence[float]) -> None:
        self.env.set_task(goals)
        super().set_task(goals)

    def read_observation(self, observation: Any, over: int = 0) -> np.ndarray:
        return np.append(self.env.read_observation(observation), over)

    def write_action(self, action: np.ndarray) -> Any:
        return self.env.write_action(action)

    def error(self, observation: Tensor) -> Tensor | None:
        return self.env.error(observation[..., :-1])

    def final_errors(self, episodes: TensorDictBase) -> Tensor | None:
        own = episodes.copy().set(("next", "observation"), episodes["next", "observation"][..., :-1])
        return self.env.final_errors(own)

    def to(self, device: torch.device | str) -> Self:
        self.env.to(device)
        return super().to(device)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.env.close(raise_if_closed=False)

    def _label(self) -> str:
        return self.env._label()

    def _set_seed(self, seed: int | None) -> None:
        self.env.set_seed(seed)

    def _restart(self, chosen: Tensor) -> Tensor:
        self._over = self._over.masked_fill(chosen, 0)
        self._begin_episode(chosen)
        return self._observe()

    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        self.env.live = self.env.live & self.live
        outcome = self.env._step(TensorDict(action=action, batch_size=self.batch_size))
        self._see(outcome, self.live)
        again = outcome["done"] & self.live & (self._over < self.episodes_per_trial - 1)
        if again.any():
            self._over = self._over + again
            self._begin_episode(again)
        return (
            self._observe(),
            outcome["reward"],
            outcome["terminated"] & ~again,
            outcome["truncated"] & ~again,
        )

    def _begin_episode(self, chosen: Tensor) -> None:
        self.env.set_task(self._goal)  # A task that was set in mid-trial waits for the next one.
        self._see(self.env._reset(TensorDict(_reset=chosen, batch_size=self.batch_size)), chosen)

    def _see(self, outcome: TensorDictBase, rows: Tensor) -> None:
        self._shown = (observation := outcome["observation"]).where(rows, self._shown)
        self._raw = outcome.get("raw_observation", observation).where(rows, self._raw)

    def _observe(self) -> Tensor:
        return torch.cat([self._shown, self._over.to(self._shown)], -1)

    def _experience(self, observation: Tensor, action: Tensor, reward: Tensor) -> Entries:
        return super()._experience(observation, action, reward) | {"raw_observation": self._raw}
