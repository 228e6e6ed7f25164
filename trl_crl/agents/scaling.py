"""Fixed scales that bring an env's raw units near 1."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from trl_crl.modules.encoder import TRANSITION_KEYS


class Scaling(nn.Module):
    """Divides each quantity by its typical size. `observation` is one size, or one for each entry."""

    observation_gain: Tensor

    def __init__(
        self,
        observation: float | Sequence[float] = 1.0,
        action: float = 1.0,
        reward: float = 1.0,
        task: float = 1.0,
    ) -> None:
        super().__init__()
        gain = 1 / torch.tensor(observation, dtype=torch.float32)
        self.register_buffer("observation_gain", gain, persistent=False)
        self.action, self.reward, self.task = action, reward, task

    def observe(self, observation: Tensor) -> Tensor:
        return observation.to(self.observation_gain.dtype) * self.observation_gain

    def transition(
        self, observation: Tensor, action: Tensor, reward: Tensor, following: Tensor
    ) -> list[Tensor]:
        dtype = self.observation_gain.dtype
        action, reward = action.to(dtype) * (1 / self.action), reward.to(dtype) * (1 / self.reward)
        return [self.observe(observation), action, reward, self.observe(following)]

    def forward(self, transitions: TensorDictBase) -> TensorDictBase:
        scaled = transitions.copy()
        values = self.transition(*(transitions[key] for key in TRANSITION_KEYS))
        for key, value in zip(TRANSITION_KEYS, values, strict=True):
            scaled[key] = value
        return scaled
