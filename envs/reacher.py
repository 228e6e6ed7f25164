"""The paper's non-stationary Reacher (appendix G.2), and one whose motors change instead."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from trl_crl.compiler import Compiled, can_compile
from trl_crl.envs.arm import Arm, Array, ClosedFormArm, MujocoArm, link_lengths, reach
from trl_crl.envs.base import TaskEnv
from trl_crl.envs.goal import GoalEnv

START_NOISE = np.array([[0.1], [0.1], [0.005], [0.005]])  # The most for each angle, and for each velocity.


class Reacher(GoalEnv, trusted=True):
    """Gymnasium's Reacher-v5 with the goal hidden, on real MuJoCo or on its closed form in torch.

    The observation holds the cosines, sines and velocities of both joints, then the fingertip's x and y.
    The default start has the elbow past its limit of 3.0, so the limit pushes the arm open. `random_starts`
    adds Gymnasium's noise to it.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        backend: Literal["mujoco", "torch"] = "mujoco",
        horizon: int = 50,
        goal_radius: float = 0.15,
        start_angles: tuple[float, float] = (0.0, math.pi),
        random_starts: bool = False,
        compile: bool = True,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        if backend not in ("mujoco", "torch"):
            raise ValueError(f"backend must be 'mujoco' or 'torch', not {backend!r}")
        super().__init__(
            num_envs,
            observation_size=8,
            horizon=horizon,
            goal_radius=goal_radius,
            reach=reach(),
            reveal_task=reveal_task,
            dtype=dtype,
            device=device,
        )
        start = torch.tensor(start_angles, dtype=torch.float64)
        self._arm: Arm = (
            MujocoArm(num_envs, start) if backend == "mujoco" else ClosedFormArm(num_envs, start, self._goal)
        )
        self._compiled, self._start_noise = None, START_NOISE * random_starts
        if isinstance(self._arm, ClosedFormArm) and compile and can_compile():
            self._compiled = Compiled(self._transition)

    def to(self, device: torch.device | str) -> Self:
        super().to(device)
        if isinstance(self._arm, ClosedFormArm):
            self._arm.to(self.device)
        if self._compiled:  # It holds the old state.
            self._compiled = Compiled(self._transition)
        return self

    def skeleton(self, observation: Tensor) -> Tensor:
        elbow = link_lengths()[0] * observation[..., [0, 2]]
        return torch.stack([torch.zeros_like(elbow), elbow, self.position(observation)], -2)

    def _restart(self, chosen: Tensor) -> Tensor:
        shifts = self._start_noise * self.rng.uniform(-1, 1, (4, len(chosen)))
        return _like(self._goal, _observe(self._arm.restart(chosen, shifts)))[0]

    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        if isinstance(self._arm, MujocoArm):
            return _like(goal, *self._transition(action.cpu().numpy(), goal.cpu().numpy()))
        return (self._compiled or self._transition)(action, goal)

    def _transition(self, action: Array, goal: Array) -> tuple[Array, Array]:
        observation = _observe(self._arm.step(action))
        return observation, _reward(observation, action, goal)


class MotorReacher(TaskEnv, trusted=True):
    """Reacher on MuJoCo, always reaching for `place`. The hidden task is each motor's gain, from -1 to 1."""

    def __init__(
        self,
        num_envs: int = 1,
        *,
        horizon: int = 50,
        place: tuple[float, float] = (0.0, 0.15),
        start_angles: tuple[float, float] = (0.0, math.pi),
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        nearest, farthest = reach()
        if not nearest <= math.hypot(*place) <= farthest:
            raise ValueError(f"place must be {nearest:.2g} to {farthest:g} from the centre, not {place}")
        super().__init__(
            num_envs,
            observation_size=8,
            action_size=2,
            first_goal=(1.0, 1.0),
            horizon=horizon,
            reveal_task=reveal_task,
            dtype=dtype,
            device=device,
        )
        self._place = self._goal.new_tensor(place)
        self._arm = MujocoArm(num_envs, torch.tensor(start_angles, dtype=torch.float64))

    def set_task(self, goals: Tensor | Sequence[float]) -> None:
        if (torch.as_tensor(goals).abs() > 1).any():
            raise ValueError("goals must be gains from -1 to 1")
        super().set_task(goals)

    def error(self, observation: Tensor) -> Tensor:
        """The fingertip's distance to `place` [N], over that place's distance from the centre."""
        return (GoalEnv.position(observation) - self._place).norm(dim=-1) / self._place.norm()

    def _restart(self, chosen: Tensor) -> Tensor:
        return _like(self._goal, _observe(self._arm.restart(chosen, np.zeros((4, len(chosen))))))[0]

    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        control, gains = action.cpu().numpy(), goal.cpu().numpy()
        observation = _observe(self._arm.step(control.clip(-1, 1) * gains))
        return _like(goal, observation, _reward(observation, control, self._place.cpu().numpy()))


def _reward(observation: Array, action: Array, place: Array) -> Array:
    distance = ((GoalEnv.position(observation) - place) ** 2).sum(-1) ** 0.5
    # As in Gymnasium, the control cost is on the action before clipping.
    return (-distance - (action * action).sum(-1))[:, None]


def _observe(reading: Array) -> Array:
    # MuJoCo's readings stay in NumPy, whose small operations take a fraction of torch's time.
    library: Any = torch if isinstance(reading, Tensor) else np
    return library.concatenate([library.cos(reading[:2]), library.sin(reading[:2]), reading[2:]]).T


def _like(like: Tensor, *arrays: Array) -> list[Tensor]:
    return [torch.as_tensor(array).to(like) for array in arrays]
