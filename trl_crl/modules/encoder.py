"""The task encoder of the paper's section 3."""

from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from trl_crl.modules.gru import gru_sequence, gru_step

ALL = slice(None)
TRANSITION_KEYS = ("observation", "action", ("next", "reward"), ("next", "observation"))


class Posterior(NamedTuple):
    """A diagonal Gaussian over embeddings; without `log_std`, a point."""

    mean: Tensor
    log_std: Tensor | None

    def sample(self, noise: Tensor | None) -> Tensor:
        return self.mean if self.log_std is None or noise is None else self.mean + self.log_std.exp() * noise

    def after(self, steps: Tensor) -> "Posterior":
        """From posteriors [B, K + 1, G, E], those [B, S, G, E] after min(`steps` [B, S], K) steps."""
        episodes = torch.arange(len(steps), device=steps.device).unsqueeze(-1)
        place = episodes, steps.clamp(max=self.mean.shape[1] - 1)
        return Posterior(self.mean[place], None if self.log_std is None else self.log_std[place])


class StackedLinear(nn.Module):
    """Independent linear layers, from [G, N, inputs] to [G, N, outputs] in one batched product."""

    def __init__(self, copies: int, inputs: int, outputs: int, bound: float | None = None) -> None:
        super().__init__()
        bound = bound or inputs**-0.5
        self.weight = nn.Parameter(torch.empty(copies, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(copies, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor, copies: slice = ALL) -> Tensor:
        return torch.bmm(inputs, self.weight[copies]) + self.bias[copies]


class GRUEncoder(TensorDictModuleBase):
    """`copies` independent encoders: a GRU over transitions, an MLP, then mean and log-deviation layers.

    Each reads the first `context` (the paper's K) transitions of an episode. Called on episodes [B, T], it
    writes the causal mean "embedding" and ("next", "embedding"), with the copies side by side.
    """

    def __init__(
        self,
        observations: int,
        actions: int,
        *,
        copies: int = 1,
        context: int = 10,
        hidden: int = 64,
        embedding: int = 4,
        variational: bool = False,
    ) -> None:
        super().__init__()
        self.in_keys = list(TRANSITION_KEYS)
        self.out_keys = ["embedding", ("next", "embedding")]
        self.copies, self.context, self.hidden, self.embedding = copies, context, hidden, embedding
        self.variational = variational
        bound = hidden**-0.5
        self.project = StackedLinear(copies, 2 * observations + actions + 1, 3 * hidden, bound)
        self.recurrent_weight = nn.Parameter(torch.empty(copies, hidden, 3 * hidden).uniform_(-bound, bound))
        self.recurrent_bias = nn.Parameter(torch.empty(copies, 1, hidden).uniform_(-bound, bound))
        self.mlp = StackedLinear(copies, hidden, hidden)
        self.moments = StackedLinear(copies, hidden, (2 if variational else 1) * embedding)

    def features(self, observation: Tensor, action: Tensor, reward: Tensor, following: Tensor) -> Tensor:
        return torch.cat([observation, action, reward, following], -1)

    def step(self, state: Tensor, *transition: Tensor) -> Tensor:
        """The state [B, G, H] after one more transition, given in the order of `in_keys`."""
        projected = self.project(self.features(*transition).expand(self.copies, -1, -1))
        hidden = gru_step(state.transpose(0, 1), projected, self.recurrent_weight, self.recurrent_bias)[0]
        return hidden.transpose(0, 1)

    def read(self, state: Tensor, copies: slice = ALL) -> Posterior:
        """The posterior [..., G, E] of states [..., G, H]."""
        rows = state.movedim(-2, 0).flatten(1, -2)
        # The KL term can switch off every plain ReLU for good, and that would pass for a collapse.
        moments = self.moments(leaky_relu(self.mlp(rows, copies), 0.1), copies).to(state.dtype)
        moments = moments.unflatten(1, state.shape[:-2]).movedim(0, -2)
        return Posterior(*moments.chunk(2, -1)) if self.variational else Posterior(moments, None)

    def posteriors(self, episodes: TensorDictBase, copies: slice = ALL) -> Posterior:
        """The posteriors [B, K + 1, G, E] after 0, 1, ..., K transitions of episodes [B, T]."""
        weight, bias = self.recurrent_weight[copies], self.recurrent_bias[copies]
        features = self.features(*(episodes[key] for key in self.in_keys))[:, : self.context].transpose(0, 1)
        projected = self.project(features.flatten(0, 1).expand(len(weight), -1, -1), copies)
        states = gru_sequence(projected.unflatten(1, features.shape[:2]).transpose(0, 1), weight, bias)
        states = torch.cat([torch.zeros_like(states[:1]), states])
        mean, log_std = self.read(states.transpose(1, 2), copies)
        return Posterior(mean.transpose(0, 1), None if log_std is None else log_std.transpose(0, 1))

    def forward(self, episodes: TensorDictBase) -> TensorDictBase:
        posteriors = self.posteriors(episodes)
        time = torch.arange(episodes.shape[1], device=posteriors.mean.device).expand(episodes.shape)
        for key, steps in zip(self.out_keys, (time, time + 1), strict=True):
            episodes.set(key, posteriors.after(steps).mean.flatten(-2))
        return episodes
