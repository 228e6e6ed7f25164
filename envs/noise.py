"""Noise and late rewards, for any env."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from trl_crl.envs.base import TaskEnv
from trl_crl.envs.wrapper import Wrapper


class Noisy(Wrapper, trusted=True):
    """`env` with Gaussian noise of these deviations, and with a reward of 0 for the first `silent_steps`.

    `observation` is one deviation, or one for each entry. A noisy action is clipped to [-1, 1], and the agent
    remembers the one that it chose. For discrete actions, `action` is the chance of a random one.
    """

    def __init__(
        self,
        env: TaskEnv,
        reward: float = 0.0,
        observation: float | Sequence[float] = 0.0,
        action: float = 0.0,
        silent_steps: int = 0,
    ) -> None:
        super().__init__(env, horizon=env.horizon)
        self._blur, entries = self._goal.new_tensor(observation), self._inner.shape[-1]
        if self._blur.shape not in ((), (entries,)):
            raise ValueError(f"observation must be one number, or {entries} of them")
        if env.discrete and action > 1:
            raise ValueError(
                f"action is the chance of a random choice, so it must be at most 1, not {action}"
            )
        if silent_steps >= env.horizon:
            raise ValueError(f"silent_steps must be below the horizon, {env.horizon}, not {silent_steps}")
        self._reward, self._action, self._silent_steps = reward, action, silent_steps
        self._blurs, self._steps = bool(self._blur.any()), torch.zeros_like(self._step_count)

    def _restart(self, chosen: Tensor) -> Tensor:
        self._steps = self._steps.masked_fill(chosen, 0)
        self._begin_episode(chosen)
        return self._observe()

    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        self.env.live = self.env.live & self.live
        outcome = self.env._advance(self._disturbed(action) if self._action else action)
        self._see(outcome, self.live)
        self._steps, reward = self._steps + 1, outcome["last_reward"]
        reward = self._shaken(reward, self._reward) if self._reward else reward
        ends = [outcome[key] for key in ("terminated", "truncated") if key in outcome]
        return self._observe(), reward * (self._steps > self._silent_steps), *ends

    def _disturbed(self, action: Tensor) -> Tensor:
        if not self.discrete:
            return self._shaken(action, self._action).clamp(-1, 1)
        count, choices = action.shape
        slips = action.new_tensor(self.rng.random((count, 1))) < self._action
        return (
            one_hot(torch.from_numpy(self.rng.integers(choices, size=count)), choices)
            .to(action)
            .where(slips, action)
        )

    def _observe(self) -> Tensor:
        return self._shaken(self._inner, self._blur) if self._blurs else self._inner.clone()

    def _shaken(self, values: Tensor, deviation: Tensor | float) -> Tensor:
        return values + deviation * torch.from_numpy(self.rng.standard_normal(values.shape)).to(values)
