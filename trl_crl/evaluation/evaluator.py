"""Whole episodes, and their scores."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.envs import ExplorationType, TransformedEnv, set_exploration_type

from trl_crl.envs import TaskEnv, as_task_env
from trl_crl.errors import ConfigError
from trl_crl.modules.encoder import real_steps
from trl_crl.randomness import seeded

Row = dict[str, float | None]
OWN_COLUMNS = ("episode", "task", "error", "return", "length", "env_steps", "block")


@dataclass(frozen=True)
class Scores:
    """The episodes [N, T], and for each goal the final error (if the env has one) and the return.

    `info` has the env's further scores for each goal, under the names of their columns.
    """

    rollout: TensorDictBase
    errors: Tensor | None
    returns: Tensor
    info: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def observations(self) -> Tensor:
        """From the first to the last, [N, T + 1, size]."""
        return self._whole("observation")

    @property
    def raw_observations(self) -> Tensor:
        """`observations` as they were before any transform."""
        return self._whole("raw_observation" if "raw_observation" in self.rollout else "observation")

    @property
    def lengths(self) -> Tensor:
        """The real steps of each episode, [N]."""
        return real_steps(self.rollout).sum(1)

    def _whole(self, key: str) -> Tensor:
        return torch.cat([self.rollout[key][:, :1], self.rollout["next", key]], 1)

    def rows(self) -> list[Row]:
        errors = [None] * len(self.returns) if self.errors is None else self.errors.tolist()
        columns = {"error": errors, "return": self.returns.tolist()}
        for name, values in self.info.items():
            columns[name] = [value if math.isfinite(value) else None for value in values.tolist()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def evaluate(
    env: TaskEnv | TransformedEnv,
    policy: Callable[[TensorDictBase], TensorDictBase] | None,
    goals: Tensor,
    *,
    explore: bool = False,
    steps: int | None = None,
    seed: int = 0,
    episodes: int | None = None,
    unrecorded: Collection[str] = ("memory",),
) -> Scores:
    """Run episodes toward each of `goals` [G, size]: on mean actions, or with `explore` on sampled ones.

    The envs are shared out equally among the goals, and each goal's scores are means over its episodes.
    Given `episodes` for each goal, a batch of any size plays them, in as many turns as that takes.
    `seed` also seeds the global generators meanwhile. The rollout omits the entries in `unrecorded`.
    """
    env, goals = as_task_env(env), torch.atleast_2d(torch.as_tensor(goals))
    size = env.batch_size[0]
    if not len(goals) or (episodes is None and size % len(goals)):
        raise ConfigError(f"A batch of {size} envs cannot be shared equally among {len(goals)} goals.")
    if episodes is not None and episodes < 1:
        raise ConfigError(f"episodes must be at least 1, not {episodes}.")
    wanted = goals.repeat_interleave(episodes or size // len(goals), 0)
    exploration = ExplorationType.RANDOM if explore else ExplorationType.DETERMINISTIC
    rollouts, errors, infos = [], [], []
    with seeded(seed), set_exploration_type(exploration), _evaluating(policy):
        env.set_seed(seed)
        for turn in wanted.split(size):
            spare = size - len(turn)
            env.set_task(torch.cat([turn, turn[-1:].expand(spare, -1)]) if spare else turn)
            rollouts.append(env.episodes(policy, steps, unrecorded))
            if (ended := env.final_errors(rollouts[-1])) is not None:
                errors.append(ended)
            infos.append(
                {
                    _column(key): torch.as_tensor(value).cpu().double().view(size)
                    for key, value in env.info().items()
                }
            )
    rollout = rollouts[0] if len(wanted) == size else _joined(rollouts)[: len(wanted)]

    def by_goal(values: Tensor) -> Tensor:
        return values[: len(wanted)].view(len(goals), -1).mean(1)

    returns = by_goal(rollout["next", "reward"].sum((1, 2)))
    unknown = torch.full([size], math.nan, dtype=torch.float64)
    info = {
        name: torch.cat([each.get(name, unknown) for each in infos])[: len(wanted)]
        .view(len(goals), -1)
        .nanmean(1)
        for name in dict.fromkeys(name for each in infos for name in each)
    }
    return Scores(rollout, by_goal(torch.cat(errors)) if errors else None, returns, info)


def _column(key: str) -> str:
    """A name that is only a name to a spreadsheet, and that no column of ours has."""
    name = re.sub(r"\W", "_", key, flags=re.ASCII)
    return f"info_{name}" if re.fullmatch(rf"{'|'.join(OWN_COLUMNS)}|goal_\d+|", name) else name


@contextmanager
def _evaluating(policy: object) -> Iterator[None]:
    """Put a policy that is a module in evaluation mode, and afterwards each of its parts back as it was."""
    if not isinstance(policy, nn.Module):
        yield
        return
    modes = [(module, module.training) for module in policy.modules()]
    policy.eval()
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def _joined(rollouts: list[TensorDictBase]) -> TensorDictBase:
    if any("mask" in rollout for rollout in rollouts):
        rollouts = [rollout.set("mask", real_steps(rollout)) for rollout in rollouts]
    return torch.cat(rollouts)
