"""Whole episodes, and their scores."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type

from trl_crl.envs import GoalEnv


@dataclass(frozen=True)
class Scores:
    """One episode for each env: the rollout [N, T], its final error [N] and its return [N]."""

    rollout: TensorDictBase
    errors: Tensor
    returns: Tensor

    @property
    def observations(self) -> Tensor:
        """From the first to the last, [N, T + 1, size]."""
        return torch.cat([self.rollout["observation"][:, :1], self.rollout["next", "observation"]], 1)

    def rows(self) -> list[dict[str, float]]:
        pairs = zip(self.errors.tolist(), self.returns.tolist(), strict=True)
        return [{"error": error, "return": total} for error, total in pairs]


def evaluate(
    env: GoalEnv,
    policy: Callable[[TensorDictBase], TensorDictBase],
    goals: Tensor,
    *,
    explore: bool = False,
    steps: int | None = None,
) -> Scores:
    """Run an episode toward each goal: on mean actions, or with `explore` on sampled ones."""
    env.set_task(goals)
    with set_exploration_type(ExplorationType.RANDOM if explore else ExplorationType.DETERMINISTIC):
        rollout = env.rollout(steps or env.horizon, policy)
    return Scores(
        rollout, env.error(rollout["next", "observation"][:, -1]), rollout["next", "reward"].sum((1, 2))
    )
