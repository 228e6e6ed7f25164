"""What every encoder of an episode's history shares (the paper's section 3).

Shapes use B episodes, T steps, G copies of the encoder, H units and an embedding of size E.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from trl_crl.hooks import Hooks
from trl_crl.modules.state import State, leaves

ALL = slice(None)
TRANSITION_KEYS = ("observation", "action", ("next", "reward"), ("next", "observation"))


def real_steps(episodes: TensorDictBase) -> Tensor:
    """The "mask" [B, T] of episodes, which have one only if some ended early."""
    mask = episodes.get("mask", None)
    return (
        torch.ones(episodes.shape, dtype=torch.bool, device=episodes["action"].device)
        if mask is None
        else mask
    )


class Posterior(NamedTuple):
    """A diagonal Gaussian over embeddings; without `log_std`, a point."""

    mean: Tensor
    log_std: Tensor | None

    def sample(self, noise: Tensor | None) -> Tensor:
        return self.mean if self.log_std is None or noise is None else self.mean + self.log_std.exp() * noise

    def after(self, steps: Tensor) -> Posterior:
        """From posteriors [B, K + 1, G, E], those [B, S, G, E] after min(`steps` [B, S], K) steps."""
        episodes = torch.arange(len(steps), device=steps.device).unsqueeze(-1)
        place = episodes, steps.clamp(max=self.mean.shape[1] - 1)
        return self.map(lambda moment: moment[place])

    def map(self, function: Callable[[Tensor], Tensor]) -> Posterior:
        return Posterior(function(self.mean), None if self.log_std is None else function(self.log_std))


class StackedLinear(nn.Module):
    """Independent linear layers, from [G, N, inputs] to [G, N, outputs] in one batched product."""

    def __init__(self, copies: int, inputs: int, outputs: int, bound: float | None = None) -> None:
        super().__init__()
        bound = bound or inputs**-0.5
        self.weight = nn.Parameter(torch.empty(copies, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(copies, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor, copies: slice = ALL) -> Tensor:
        return torch.bmm(inputs, self.weight[copies]) + self.bias[copies]


class Encoder(TensorDictModuleBase, Hooks):
    """Reads transitions one at a time. Write `initial_state` and `step`; acting and training both use them.

    A state is a tensor [B, ...] or a tuple of states. Its first tensor [B, `hidden`] is the output, which
    an MLP turns into the embedding. `inputs` is the width of `features`. It reads at most `context`
    transitions. Called on episodes [B, T], it writes the causal mean "embedding" and ("next", "embedding").
    `leak` is the slope of the MLP's ReLUs below zero. With none, the KL term can switch them off for good.

    An agent builds one for each copy that it needs, unless the class `stacks` its `copies` itself.
    """

    stacks: ClassVar[bool] = False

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
        leak: float = 0.1,
    ) -> None:
        super().__init__()
        self.leak = leak
        self.in_keys = list(TRANSITION_KEYS)
        self.out_keys = ["embedding", ("next", "embedding")]
        self.copies, self.context, self.hidden = copies if self.stacks else 1, context, hidden
        self.inputs, self.embedding, self.variational = 2 * observations + actions + 1, embedding, variational
        self.make_layers()
        self.mlp = StackedLinear(self.copies, hidden, hidden)
        self.moments = StackedLinear(self.copies, hidden, (2 if variational else 1) * embedding)

    def make_layers(self) -> None:
        """Called once the sizes are set, so that a subclass needs no constructor of its own."""

    @abstractmethod
    def initial_state(self, count: int) -> State:
        """The state of `count` episodes before their first transition."""

    @abstractmethod
    def step(self, state: Any, *transition: Tensor) -> State:
        """The state after one more transition: its observation, action, reward and next observation."""

    def unroll(self, *transitions: Tensor) -> Tensor:
        """The output [T, B, H] after each of transitions [T, B, size]. Override it to be quicker."""
        with transitions[0].device:
            state, outputs = self.initial_state(transitions[0].shape[1]), []
        for transition in zip(*transitions, strict=True):
            state = self.step(state, *transition)
            outputs.append(leaves(state)[0])
        return torch.stack(outputs)

    def features(self, observation: Tensor, action: Tensor, reward: Tensor, following: Tensor) -> Tensor:
        """A transition as one vector."""
        return torch.cat([observation, action, reward, following], -1)

    def read(self, state: State, copies: slice = ALL) -> Posterior:
        """The posterior [..., G, E] of a state."""
        output = leaves(state)[0] if self.stacks else leaves(state)[0].unsqueeze(-2)
        rows = output.movedim(-2, 0).flatten(1, -2)
        moments = self.moments(leaky_relu(self.mlp(rows, copies), self.leak), copies).to(self.mlp.bias.dtype)
        moments = moments.unflatten(1, output.shape[:-2]).movedim(0, -2)
        return Posterior(*moments.chunk(2, -1)) if self.variational else Posterior(moments, None)

    def posteriors(self, episodes: TensorDictBase, copies: slice = ALL) -> Posterior:
        """The posteriors [B, K + 1, G, E] after 0, 1, ..., K transitions of episodes [B, T]."""
        transitions = [episodes[key][:, : self.context].transpose(0, 1) for key in self.in_keys]
        with transitions[0].device:
            first = leaves(self.initial_state(len(episodes)))[0]
        posteriors = self.read(torch.cat([first.unsqueeze(0), self.unroll(*transitions)]))
        return posteriors.map(lambda moment: moment.transpose(0, 1)[..., copies, :])

    def forward(self, episodes: TensorDictBase) -> TensorDictBase:
        posteriors = self.posteriors(episodes)
        time = torch.arange(episodes.shape[1], device=posteriors.mean.device).expand(episodes.shape)
        for key, steps in zip(self.out_keys, (time, time + 1), strict=True):
            episodes.set(key, posteriors.after(steps).mean.flatten(-2))
        return episodes
