"""Gymnasium's HalfCheetah and Ant, batched, with a hidden speed or direction."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from trl_crl.envs.base import TaskEnv
from trl_crl.envs.models import Simulations, gymnasium_model

FRAME_SKIP, START_NOISE = 5, 0.1


class Runner(TaskEnv):
    """A body that is rewarded for its velocity. It observes its joints, but not its place on the ground."""

    model_name: ClassVar[str]
    first_goal: ClassVar[tuple[float, ...]]  # With one entry for each direction that the body can move in.
    control_weight: ClassVar[float]

    def __init__(
        self,
        num_envs: int = 1,
        *,
        horizon: int = 200,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        model = gymnasium_model(self.model_name)
        super().__init__(
            num_envs,
            observation_size=model.nq - len(self.first_goal) + model.nv,
            action_size=model.nu,
            first_goal=self.first_goal,
            horizon=horizon,
            reveal_task=reveal_task,
            dtype=dtype,
            device=device,
        )
        self.simulations = Simulations(self.model_name, num_envs)
        self._seconds_per_step = FRAME_SKIP * model.opt.timestep
        self._last_place = np.zeros((num_envs, self.task_size))

    @abstractmethod
    def _place(self) -> np.ndarray:
        """Where each body is on the ground."""

    @abstractmethod
    def _judge(self, velocity: np.ndarray, goal: np.ndarray) -> Sequence[np.ndarray]:
        """The reward [N] before the cost of control and, if the body can fall, whether it has."""

    def _restart(self, chosen: Tensor) -> Tensor:
        ids, model = np.flatnonzero(chosen.cpu().numpy()), self.simulations.model
        positions = model.qpos0 + self.rng.uniform(-START_NOISE, START_NOISE, (len(ids), model.nq))
        self.simulations.restart(ids, positions, self.rng.normal(0, START_NOISE, (len(ids), model.nv)))
        self._last_place[ids] = self._place()[ids]
        return self._observe()

    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        self.simulations.ctrl[:] = control = action.cpu().numpy()
        self.simulations.advance(np.flatnonzero(self.live.cpu().numpy()), FRAME_SKIP)
        before, self._last_place = self._last_place, self._place().copy()
        reward, *ends = self._judge((self._last_place - before) / self._seconds_per_step, goal.cpu().numpy())
        reward = reward - self.control_weight * np.square(control).sum(-1)
        flags = [torch.from_numpy(end[:, None]).to(self.device) for end in ends]
        return self._observe(), torch.from_numpy(reward[:, None]).to(goal), *flags

    def _observe(self) -> Tensor:
        parts = self.simulations.qpos[:, self.task_size :], self.simulations.qvel
        return torch.from_numpy(np.concatenate(parts, -1)).to(self._goal)


class HalfCheetah(Runner, trusted=True):
    """HalfCheetah-v5 with a hidden target speed. The reward is −|speed − target| − 0.05 ‖action‖²."""

    model_name, first_goal, control_weight = "half_cheetah", (1.0,), 0.05

    def _place(self) -> np.ndarray:
        return self.simulations.qpos[:, :1]

    def _judge(self, velocity: np.ndarray, goal: np.ndarray) -> Sequence[np.ndarray]:
        return (-np.abs(velocity - goal)[:, 0],)


class Ant(Runner, trusted=True):
    """Ant-v5 with a hidden direction, and without contact forces in its observation or its reward.

    The reward is velocity · direction + 1 − 0.5 ‖action‖². When the torso leaves the heights 0.2 to 1, the 1
    is withheld and the episode terminates.
    """

    model_name, first_goal, control_weight = "ant", (1.0, 0.0), 0.5

    def _place(self) -> np.ndarray:
        return self.simulations.xpos[:, 1, :2]

    def _judge(self, velocity: np.ndarray, goal: np.ndarray) -> Sequence[np.ndarray]:
        height = self.simulations.qpos[:, 2]
        upright = (height >= 0.2) & (height <= 1.0)
        return (velocity * goal).sum(-1) + upright, ~upright
