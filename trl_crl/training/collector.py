"""Plays the training episodes."""

from contextlib import ExitStack

import torch
from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.agents import Exploration, Policy
from trl_crl.envs import TaskEnv
from trl_crl.evaluation import evaluate
from trl_crl.evaluation.evaluator import Row
from trl_crl.training.attributes import Attributes

STORED_KEYS = (
    "observation",
    "action",
    "task",
    "mask",
    ("next", "observation"),
    ("next", "reward"),
    ("next", "terminated"),
)


class EpisodeCollector:
    """One episode in each env, on the policy's sampled actions and `exploration`.

    Each round starts from a seed, so a resumed run needs none of the envs' state.
    """

    def __init__(self, env: TaskEnv, policy: Policy, exploration: Exploration | None = None) -> None:
        self.env, self.policy, self.exploration = env, policy, exploration or Exploration()
        self.size: int = env.batch_size[0]
        self.attributes = Attributes({"exploration": self.exploration})
        self._closing = ExitStack()
        self._closing.callback(env.close)

    def __call__(self, goals: Tensor, seed: int) -> tuple[TensorDictBase, list[Row]]:
        """An episode toward each of up to `size` goals, as replay stores it, and the scores of each."""
        count, policy = len(goals), self.policy
        generator = policy.generator or torch.default_generator
        self.exploration.begin(self.size, policy.layout.actions, generator)
        goals = torch.cat([goals, goals[-1:].expand(self.size - count, -1)])
        scores = evaluate(
            self.env, lambda step: self.exploration(policy(step)), goals, explore=True, seed=seed
        )
        rows = [
            row | {"length": length}
            for row, length in zip(scores.rows(), scores.lengths.tolist(), strict=True)
        ]
        return scores.rollout.select(*STORED_KEYS, strict=False)[:count], rows[:count]

    def close(self) -> None:
        self._closing.close()
