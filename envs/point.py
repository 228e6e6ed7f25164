"""The paper's 2D Point Reacher (appendix G.1)."""

import math

import torch
from torch import Tensor

from trl_crl.envs.goal import GoalEnv


class PointReacher(GoalEnv, trusted=True):
    """A point that starts at the centre of a disc and moves by its action, clipped to [-1, 1]².

    The observation is its position, and the reward is minus its distance to the goal after the move.
    With `start_range`, it starts anywhere that far from the centre on each axis. `step_noise` is the
    deviation of a Gaussian that is added to each move.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        horizon: int = 50,
        goal_radius: float = 10.0,
        disc_radius: float = 10.0,
        start_range: float = 0.0,
        step_noise: float = 0.0,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        if not 0 <= start_range <= (most := disc_radius / math.sqrt(2)):
            raise ValueError(
                f"start_range must be from 0 to {most:.3g}, to stay in the disc, not {start_range}"
            )
        if step_noise < 0:
            raise ValueError(f"step_noise must be at least 0, not {step_noise}")
        super().__init__(
            num_envs,
            observation_size=2,
            horizon=horizon,
            goal_radius=goal_radius,
            reach=(0.0, disc_radius),
            reveal_task=reveal_task,
            dtype=dtype,
            device=device,
        )
        self.disc_radius, self.start_range, self.step_noise = disc_radius, start_range, step_noise
        self._position = torch.zeros_like(self._goal)

    def _restart(self, chosen: Tensor) -> Tensor:
        starts = self.rng.uniform(-self.start_range, self.start_range, self._position.shape)
        return self._position.copy_(self._goal.new_tensor(starts).where(chosen, self._position)).clone()

    def _move(self, action: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        return self._shift(action.clamp(-1, 1), goal)

    def _shift(self, move: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        if self.step_noise:
            move = move + move.new_tensor(self.rng.normal(0, self.step_noise, move.shape))
        position = self._position.add_(move).renorm(2, 0, self.disc_radius)
        self._position.copy_(position)
        return position, torch.linalg.vector_norm(position - goal, dim=-1, keepdim=True).neg_()


class TurnedPoint(PointReacher, trusted=True):
    """A point whose task changes its dynamics too: each move is turned by twice the goal's bearing.

    Opposite goals share their dynamics, so neither the moves nor one reward names the task.
    """

    def _move(self, action: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        turn = torch.view_as_complex(goal.contiguous()).sgn().square()
        return self._shift(
            torch.view_as_real(torch.view_as_complex(action.clamp(-1, 1).contiguous()) * turn), goal
        )
