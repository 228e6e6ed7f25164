"""Several episodes on one task, between which an agent keeps its memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from trl_crl.envs.base import TaskEnv
from trl_crl.envs.wrapper import Wrapper


class Trials(Wrapper, trusted=True):
    """`episodes` episodes of `env` in a row, as one. Only the last one's end is an end.

    The observation gains a last entry: how many of them are over. A step that ends an earlier one brings its
    own reward and the next one's first observation.
    """

    def __init__(self, env: TaskEnv, episodes: int) -> None:
        if episodes < 1:
            raise ValueError(f"episodes must be at least 1, not {episodes}")
        super().__init__(env, horizon=env.horizon * episodes, added_entries=1)
        self.episodes_per_trial, self._over = episodes, torch.zeros_like(self._step_count)

    def read_observation(self, observation: Any, over: int = 0) -> np.ndarray:
        return np.append(super().read_observation(observation), over)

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

    def _observe(self) -> Tensor:
        return torch.cat([self._inner, self._over.to(self._inner)], -1)
