"""The paper's 2D Point Reacher (appendix G.1)."""

import torch
from torch import Tensor

from trl_crl.envs.goal import GoalEnv


class PointReacher(GoalEnv, trusted=True):
    """A point that starts at the centre of a disc and moves by its action, clipped to [-1, 1]².

    The observation is its position, and the reward is minus its distance to the goal after the move.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        horizon: int = 50,
        goal_radius: float = 10.0,
        disc_radius: float = 10.0,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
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
        self.disc_radius = disc_radius
        self._position = torch.zeros_like(self._goal)

    def _restart(self, chosen: Tensor) -> Tensor:
        return self._position.masked_fill_(chosen, 0).clone()

    def _move(self, action: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        position = self._position.add_(action.clamp(-1, 1)).renorm(2, 0, self.disc_radius)
        self._position.copy_(position)
        return position, torch.linalg.vector_norm(position - goal, dim=-1, keepdim=True).neg_()
