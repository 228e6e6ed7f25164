"""Two sparse tasks in the plane, as pomdp-baselines defines them (Ni, Eysenbach and Salakhutdinov, 2022)."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from trl_crl.envs.base import TaskEnv

STRIDE = 0.1


class Navigation(TaskEnv):
    """A point that sees its position, moves by a tenth of its action, and earns 1 within `near` of a place.

    The place is always 1 from the origin, and the error is the distance to it.
    """

    first_goal: ClassVar[tuple[float, ...]]
    near: ClassVar[float]
    steps: ClassVar[int]
    starts: ClassVar[tuple[tuple[float, float], tuple[float, float]]]  # Opposite corners of a box.

    def __init__(
        self,
        num_envs: int = 1,
        *,
        horizon: int | None = None,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(
            num_envs,
            observation_size=2,
            action_size=2,
            first_goal=self.first_goal,
            horizon=self.steps if horizon is None else horizon,
            reveal_task=reveal_task,
            dtype=dtype,
            device=device,
        )
        self._position = self._goal.new_zeros(num_envs, 2)

    @abstractmethod
    def _place(self, goal: Tensor) -> Tensor: ...

    def _pushed(self, position: Tensor, goal: Tensor) -> Tensor:
        return position

    def error(self, observation: Tensor) -> Tensor:
        return (observation - self._place(self._goal)).norm(dim=-1)

    def _restart(self, chosen: Tensor) -> Tensor:
        starts = self._goal.new_tensor(self.rng.uniform(*self.starts, self._position.shape))
        self._position = starts.where(chosen, self._position)
        return self._position.clone()

    def _move(self, action: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        self._position = self._pushed(self._position.add(action.clamp(-1, 1), alpha=STRIDE), goal)
        return self._position.clone(), (self.error(self._position) <= self.near).to(goal).unsqueeze(-1)


class SemiCircle(Navigation, trusted=True):
    """The hidden task is the place's angle on the unit circle. Each episode starts at random."""

    first_goal, near, steps, starts = (0.0,), 0.2, 60, ((-1.5, -0.5), (1.5, 1.5))

    def _place(self, goal: Tensor) -> Tensor:
        return torch.cat([goal.cos(), goal.sin()], -1)


class Wind(Navigation, trusted=True):
    """From the origin to (0, 1). The hidden task is a wind, which is added to each move."""

    first_goal, near, steps, starts = (0.0, 0.0), 0.03, 75, ((0.0, 0.0), (0.0, 0.0))

    def _place(self, goal: Tensor) -> Tensor:
        return torch.arange(2, dtype=goal.dtype, device=goal.device)

    def _pushed(self, position: Tensor, goal: Tensor) -> Tensor:
        return position + goal
