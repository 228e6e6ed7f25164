"""The Point world as a batched, stateless EnvBase, after TorchRL's Pendulum tutorial."""

import math

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

RADIUS = 10.0


def circle(tasks: int) -> Tensor:
    angle = torch.arange(tasks) * (2 * math.pi / tasks)
    return torch.stack([angle.cos(), angle.sin()], -1)


class Point(EnvBase):
    """One env a goal. Positions, goals and rewards are in units of the radius.

    It scales, counts steps and reports the last transition itself, since transforms cost more a step.
    """

    def __init__(self, goals: Tensor, horizon: int) -> None:
        count = len(goals)
        super().__init__(batch_size=[count])
        self.goals = goals
        self.horizon = horizon
        self.observation_spec = Composite(
            observation=Unbounded((count, 2)),
            transition=Unbounded((count, 7)),
            step_count=Unbounded((count, 1), dtype=torch.int64),
            shape=[count],
        )
        self.state_spec = self.observation_spec.clone()
        self.action_spec = Bounded(-1.0, 1.0, (count, 2))
        self.reward_spec = Unbounded((count, 1))
        flag = Categorical(2, (count, 1), dtype=torch.bool)
        self.done_spec = Composite(done=flag, terminated=flag.clone(), truncated=flag.clone(), shape=[count])

    def _reset(self, tensordict: TensorDict | None) -> TensorDict:
        return self.observation_spec.zero()

    def _step(self, tensordict: TensorDict) -> TensorDict:
        before, action = tensordict["observation"], tensordict["action"]
        position = before + action.clamp(-1, 1) / RADIUS
        position = position / position.norm(dim=-1, keepdim=True).clamp_min(1)
        reward = -(position - self.goals).norm(dim=-1, keepdim=True)
        step_count = tensordict["step_count"] + 1
        truncated = step_count >= self.horizon
        return TensorDict(
            observation=position,
            transition=torch.cat([before, action, reward, position], -1),
            step_count=step_count,
            reward=reward,
            done=truncated,
            terminated=torch.zeros_like(truncated),
            truncated=truncated,
            batch_size=self.batch_size,
        )

    def _set_seed(self, seed: int | None) -> None:
        """Nothing here is random."""
