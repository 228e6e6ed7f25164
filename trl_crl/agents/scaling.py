"""Brings an env's raw units near 1: by given sizes, or by sizes fitted to the agent's own episodes."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from trl_crl.hooks import Hooks
from trl_crl.modules.encoder import TRANSITION_KEYS, real_steps

SETTLING_STEPS = 2000
# No value that has been seen is scaled to more than this.
LIMIT = 10.0
# The scaled return of a reward that stays one deviation above its mean.
RETURN_SIZE = 10.0


class Normaliser(nn.Module):
    """Each entry's `centre` and `size`: its mean and deviation over the first `SETTLING_STEPS`, in all tasks.

    They then stay, since moving them would change what the networks do in tasks that they have left. A size
    grows only to keep a new extreme within `LIMIT`. An entry that has never varied is scaled to 0.
    """

    moments: Tensor
    bounds: Tensor
    centre: Tensor
    size: Tensor
    gain: Tensor

    def __init__(self, entries: int) -> None:
        super().__init__()
        # The count, the mean, and the sum of squared deviations.
        self.register_buffer("moments", torch.zeros(3, entries, dtype=torch.float64))
        self.register_buffer("bounds", torch.tensor([[torch.inf], [-torch.inf]]).repeat(1, entries))
        for name in ("centre", "size", "gain"):
            self.register_buffer(name, torch.zeros(entries))

    def observe(self, values: Tensor) -> None:
        """Take `values` [N, entries] into account."""
        (count, mean, squares), (low, high) = self.moments, self.bounds
        if count[0] < SETTLING_STEPS:
            count += len(values)
            deviations = values - mean
            mean += deviations.sum(0) / count
            squares += (deviations * (values - mean)).sum(0)
            self.centre.copy_(mean)
        low.copy_(low.minimum(values.amin(0)))
        high.copy_(high.maximum(values.amax(0)))
        extreme = (self.bounds - self.centre).abs().amax(0)
        self.size.copy_((squares / count).sqrt().maximum(extreme / LIMIT).where(high > low, 0))
        self.gain.copy_(_inverse(self.size))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.centre) * self.gain


class Scaling(Hooks):
    """Divides each quantity by its typical size. `observation` is one size, or one for each entry.

    `observation` may be a `Normaliser` instead, and `reward` a `RewardNormaliser`.
    """

    observation_gain: Tensor

    def __init__(
        self,
        observation: float | Sequence[float] | Normaliser = 1.0,
        action: float = 1.0,
        reward: float | RewardNormaliser = 1.0,
        task: float = 1.0,
    ) -> None:
        super().__init__()
        self.normaliser = observation if isinstance(observation, Normaliser) else None
        gain = 1 / torch.tensor(1.0 if self.normaliser else observation, dtype=torch.float32)
        self.register_buffer("observation_gain", gain, persistent=False)
        self.action, self.reward, self.task = action, reward, task

    @property
    def settled(self) -> bool:
        """Whether every centre is now fixed."""
        fitted = (part for part in self.modules() if isinstance(part, Normaliser))
        return all(part.moments[0, 0] >= SETTLING_STEPS for part in fitted)

    def before_storing(self, episodes: TensorDictBase) -> None:
        real = real_steps(episodes)
        if self.normaliser:
            self.normaliser.observe(
                torch.cat([episodes["observation"][real], episodes["next", "observation"][:, -1]])
            )
        if isinstance(self.reward, RewardNormaliser):
            self.reward.observe(episodes["next", "reward"][real], episodes["next", "terminated"][real])

    def observe(self, observation: Tensor) -> Tensor:
        observation = observation.to(self.observation_gain.dtype)
        return self.normaliser(observation) if self.normaliser else observation * self.observation_gain

    def transition(
        self, observation: Tensor, action: Tensor, reward: Tensor, following: Tensor
    ) -> list[Tensor]:
        dtype = self.observation_gain.dtype
        action, reward = action.to(dtype) * (1 / self.action), reward.to(dtype)
        reward = (
            self.reward(reward) if isinstance(self.reward, RewardNormaliser) else reward * (1 / self.reward)
        )
        return [self.observe(observation), action, reward, self.observe(following)]

    def for_critics(self, reward: Tensor, terminated: Tensor) -> Tensor:
        """From the scaled reward that encoders and models see, the one that values are made of."""
        return (
            self.reward.for_critics(reward, terminated)
            if isinstance(self.reward, RewardNormaliser)
            else reward
        )

    def forward(self, transitions: TensorDictBase) -> TensorDictBase:
        scaled = transitions.copy()
        values = self.transition(*(transitions[key] for key in TRANSITION_KEYS))
        for key, value in zip(TRANSITION_KEYS, values, strict=True):
            scaled[key] = value
        return scaled


class RewardNormaliser(nn.Module):
    """Centres and scales rewards, and leaves the best policy under the discount `gamma` as it is.

    Taking the mean off each reward would change what it is worth to stay alive. So a step that terminates
    also loses the mean of every step that would have followed, and all returns fall by the same amount.
    """

    gamma: Tensor
    gains: Tensor

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.rewards, self.ends = Normaliser(1), Normaliser(1)
        self.register_buffer("gamma", torch.tensor(gamma), persistent=False)
        self.register_buffer("gains", torch.zeros(2))

    def observe(self, reward: Tensor, terminated: Tensor) -> None:
        self.rewards.observe(reward)
        self.ends.observe(terminated.to(reward))
        horizon = 1 / (1 - self.gamma)
        forgone = self.rewards.centre * (horizon - 1)
        size = torch.hypot(self.rewards.size * horizon / RETURN_SIZE, self.ends.size * forgone)
        self.gains.copy_(torch.cat([self.rewards.size, -forgone]) * _inverse(size))

    def forward(self, reward: Tensor) -> Tensor:
        return self.rewards(reward)

    def for_critics(self, reward: Tensor, terminated: Tensor) -> Tensor:
        return reward * self.gains[0] + terminated * self.gains[1]


def _inverse(size: Tensor) -> Tensor:
    return size.reciprocal().nan_to_num(posinf=0)
