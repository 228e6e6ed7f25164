"""Envs whose hidden task is a place in the plane."""

import torch
from torch import Tensor

from trl_crl.envs.base import TaskEnv


class GoalEnv(TaskEnv):
    """A batch of envs that each reach for their own hidden goal in the plane, with two motors.

    The observation's last two entries are the position that should reach the goal, and `reach` is the
    range of its distance from the centre.
    """

    def __init__(
        self,
        num_envs: int,
        *,
        observation_size: int,
        horizon: int,
        goal_radius: float,
        reach: tuple[float, float],
        reveal_task: bool,
        dtype: torch.dtype,
        device: torch.device | str,
    ) -> None:
        if not (goal_radius > 0 and reach[0] <= goal_radius <= reach[1]):
            raise ValueError(
                f"goal_radius must be within reach, {reach[0]:.2g} to {reach[1]:g}, not {goal_radius:g}"
            )
        super().__init__(
            num_envs,
            observation_size=observation_size,
            action_size=2,
            first_goal=(goal_radius, 0.0),
            horizon=horizon,
            reveal_task=reveal_task,
            dtype=dtype,
            device=device,
        )
        self.goal_radius, self.reach = goal_radius, reach

    @staticmethod
    def position(observation: Tensor) -> Tensor:
        return observation[..., -2:]

    def skeleton(self, observation: Tensor) -> Tensor:
        """The points [..., P, 2] of a line that draws the body."""
        return self.position(observation).unsqueeze(-2)

    def error(self, observation: Tensor) -> Tensor:
        """Each env's distance to its goal [N], in units of the goal radius."""
        return (self.position(observation) - self._goal).norm(dim=-1) / self.goal_radius
