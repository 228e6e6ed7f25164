"""Makes what differs between episodes, at the same step, large enough for an encoder to see."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.nn.functional import pad

from trl_crl.agents.readers import Reader
from trl_crl.modules.encoder import ALL, TRANSITION_KEYS, Posterior, real_steps
from trl_crl.modules.state import State


class Standardiser(nn.Module):
    """Rewrites the first `steps` transitions of an episode, with the reward and the next observation as
    changes from the step before. Each entry is then centred on its mean at that step, over all episodes so
    far, and divided by √(variance + `floor`²).
    """

    count: Tensor
    mean: Tensor
    squares: Tensor
    gain: Tensor

    def __init__(self, steps: int, observations: int, actions: int, floor: float) -> None:
        super().__init__()
        self._sizes, self._floor = [observations, actions, 1, observations], floor
        self.register_buffer("count", torch.zeros(steps, 1))
        for name, start in (("mean", 0.0), ("squares", 0.0), ("gain", 1.0)):
            self.register_buffer(name, torch.full((steps, sum(self._sizes)), start))

    def observe(self, episodes: TensorDictBase) -> None:
        """Take scaled episodes [N, T] into account, by Welford's update."""
        early = episodes[:, : len(self.count)]
        values = _changes(*_parts(early))
        real = real_steps(early).unsqueeze(-1)
        self.count += real.sum(0)
        count, deviation = self.count.clamp(min=1), (values - self.mean) * real
        self.mean += deviation.sum(0) / count
        self.squares += (deviation * (values - self.mean)).sum(0)
        self.gain.copy_((self.squares / count + self._floor**2).rsqrt())

    def transition(self, step: Tensor | slice, *transition: Tensor) -> list[Tensor]:
        """Transitions at `step`: given as the reward before them, then their `TRANSITION_KEYS`."""
        return list(((_changes(*transition) - self.mean[step]) * self.gain[step]).split(self._sizes, -1))

    def forward(self, episodes: TensorDictBase) -> TensorDictBase:
        early = episodes[:, : len(self.count)].copy()
        values = self.transition(slice(early.shape[1]), *_parts(early))
        for key, value in zip(TRANSITION_KEYS, values, strict=True):
            early[key] = value
        return early


class Standardised:
    """A reader that reads through a `Standardiser`."""

    def __init__(self, reader: Reader, standardiser: Standardiser) -> None:
        self.reader, self.standardiser = reader, standardiser

    def initial_state(self, count: int) -> State:
        return self.reader.initial_state(count), torch.zeros(count, dtype=torch.int64), torch.zeros(count, 1)

    def step(self, state: Any, *transition: Tensor) -> State:
        inner, count, earlier_reward = state
        step = count.clamp(max=len(self.standardiser.count) - 1)
        standardised = self.standardiser.transition(step, earlier_reward, *transition)
        return self.reader.step(inner, *standardised), count + 1, transition[2]

    def read(self, state: Any) -> Posterior:
        return self.reader.read(state[0])

    def posteriors(self, episodes: TensorDictBase, copies: slice = ALL) -> Posterior:
        return self.reader.posteriors(self.standardiser(episodes), copies)


def _parts(episodes: TensorDictBase) -> list[Tensor]:
    before = pad(episodes["next", "reward"][:, :-1], (0, 0, 1, 0))
    return [before, *(episodes[key] for key in TRANSITION_KEYS)]


def _changes(
    before: Tensor, observation: Tensor, action: Tensor, reward: Tensor, following: Tensor
) -> Tensor:
    return torch.cat([observation, action, reward - before, following - observation], -1)
