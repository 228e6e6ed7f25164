"""Whole episodes, and their scores."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type

from trl_crl.envs import TaskEnv

Row = dict[str, float | None]


@dataclass(frozen=True)
class Scores:
    """The episodes [N, T], and for each goal the final error (if the env has one) and the return."""

    rollout: TensorDictBase
    errors: Tensor | None
    returns: Tensor

    @property
    def observations(self) -> Tensor:
        """From the first to the last, [N, T + 1, size]."""
        return torch.cat([self.rollout["observation"][:, :1], self.rollout["next", "observation"]], 1)

    def rows(self) -> list[Row]:
        errors = [None] * len(self.returns) if self.errors is None else self.errors.tolist()
        return [{"error": e, "return": r} for e, r in zip(errors, self.returns.tolist(), strict=True)]


def evaluate(
    env: TaskEnv,
    policy: Callable[[TensorDictBase], TensorDictBase],
    goals: Tensor,
    *,
    explore: bool = False,
    steps: int | None = None,
    seed: int = 0,
) -> Scores:
    """Run episodes toward each of `goals` [G, size]: on mean actions, or with `explore` on sampled ones.

    The envs are shared out equally among the goals, and each goal's scores are means over its envs.
    """
    goals = torch.atleast_2d(torch.as_tensor(goals))
    env.set_task(goals.repeat_interleave(env.batch_size[0] // len(goals), 0))
    env.set_seed(seed)
    with set_exploration_type(ExplorationType.RANDOM if explore else ExplorationType.DETERMINISTIC):
        rollout = env.episodes(policy, steps)
    errors = env.error(rollout["next", "observation"][:, -1])
    returns = rollout["next", "reward"].sum((1, 2)).view(len(goals), -1).mean(1)
    return Scores(rollout, None if errors is None else errors.view(len(goals), -1).mean(1), returns)
