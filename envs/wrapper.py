"""What every env that is built round another `TaskEnv` shares."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from trl_crl.envs.base import Entries, TaskEnv


class Wrapper(TaskEnv):
    """Has the tasks and errors of `env`. "raw_observation" is from beneath every wrapper and transform."""

    def __init__(self, env: TaskEnv, *, horizon: int, added_entries: int = 0) -> None:
        super().__init__(
            env.batch_size[0],
            observation_size=env.observation_spec["observation"].shape[-1] + added_entries,
            action_size=env.action_spec.shape[-1],
            first_goal=env._goal[0].tolist(),
            horizon=horizon,
            discrete=env.discrete,
            reveal_task=env.reveal_task,
            dtype=env._goal.dtype,
            device=env.device,
        )
        self.env, self.holds_copies, self._next_goal = env, env.holds_copies, env._next_goal
        raw = env.untransformed.observation_spec["observation"]
        self.observation_spec = self.observation_spec.clone().set("raw_observation", raw.clone())
        self._inner, self._raw = env._last_seen, raw.zero()

    @property
    def untransformed(self) -> TaskEnv:
        return self.env.untransformed

    @property
    def runs_outside_code(self) -> bool:
        return self.env.runs_outside_code

    def set_task(self, goals: Tensor | Sequence[float]) -> None:
        self.env.set_task(goals)
        super().set_task(goals)

    def read_observation(self, observation: Any) -> Any:
        return self.env.read_observation(observation)

    def write_action(self, action: np.ndarray) -> Any:
        return self.env.write_action(action)

    def error(self, observation: Tensor) -> Tensor | None:
        """Each env's present error. It is measured within the wrapper, so `observation` is not read."""
        return self.env.error(self._inner.clone())

    def info(self) -> Mapping[str, Tensor]:
        return self.env.info()

    def final_errors(self, episodes: TensorDictBase) -> Tensor | None:
        last = {"observation": self._inner.unsqueeze(1), "step_count": episodes["next", "step_count"][:, -1:]}
        return self.env.final_errors(TensorDict(next=last, batch_size=[len(episodes), 1]))

    def to(self, device: torch.device | str) -> Self:
        self.env.to(device)
        return super().to(device)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.env.close(raise_if_closed=False)

    def _label(self) -> str:
        return self.env._label()

    def _set_seed(self, seed: int | None) -> None:
        self.env.set_seed(seed)
        self.rng = np.random.default_rng(seed).spawn(1)[0]

    def _begin_episode(self, chosen: Tensor) -> None:
        self.env.set_task(self._goal)  # A task that has been set since waits for the wrapper's own reset.
        self._see(self.env._reset(TensorDict(_reset=chosen, batch_size=self.batch_size)), chosen)

    def _see(self, outcome: TensorDictBase | Mapping[str, Tensor], rows: Tensor) -> None:
        self._inner = (observation := outcome["observation"]).where(rows, self._inner)
        self._raw = outcome.get("raw_observation", observation).where(rows, self._raw)

    def _experience(self, observation: Tensor, action: Tensor, reward: Tensor) -> Entries:
        return super()._experience(observation, action, reward) | {"raw_observation": self._raw}
