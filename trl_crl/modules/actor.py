"""Actors whose noise is an input, so that an update is a pure function."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType, TensorDictModuleBase
from torch import Tensor, nn
from torch.distributions import Distribution, constraints
from torchrl.modules import ProbabilisticActor

from trl_crl.modules.maths import log_add_exp
from trl_crl.modules.mlp import make_mlp

LOG_STD_RANGE = (-7.0, 1.0)


class SquashedGaussian(Distribution):
    """tanh of a diagonal Gaussian. Its sample is fixed by `unit_noise`, a standard normal draw."""

    has_rsample = True
    support = constraints.independent(constraints.interval(-1.0, 1.0), 1)

    def __init__(self, loc: Tensor, log_std: Tensor, unit_noise: Tensor) -> None:
        self.loc, self.log_std, self.unit_noise = loc, log_std, unit_noise
        self._unsquashed = loc + log_std.exp() * unit_noise
        self._sample = self._unsquashed.tanh()
        super().__init__(loc.shape[:-1], loc.shape[-1:], validate_args=False)

    @property
    def deterministic_sample(self) -> Tensor:
        return self.loc.tanh()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:  # type: ignore[override]
        if len(sample_shape):
            raise ValueError("SquashedGaussian holds one draw of noise, so it gives one sample")
        return self._sample

    def log_prob(self, value: Tensor) -> Tensor:
        if value is self._sample:
            # A saturated tanh cannot be inverted, so use what went into it.
            unsquashed, noise = self._unsquashed, self.unit_noise
        else:
            edge = 1 - torch.finfo(value.dtype).eps
            unsquashed = value.clamp(-edge, edge).atanh()
            noise = (unsquashed - self.loc) / self.log_std.exp()
        log_slope = 2 * (math.log(2) - log_add_exp(unsquashed, -unsquashed))
        return (-0.5 * noise * noise - self.log_std - 0.5 * math.log(2 * math.pi) - log_slope).sum(-1)


class Actor(TensorDictModuleBase):
    """The network that acts. An algorithm trains it, and a `Policy` calls `act`."""

    @abstractmethod
    def act(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """An action for the scaled observation and, if there is one, the embedding.

        `noise` has the action's shape. It is standard normal when exploring, and zero otherwise.
        """

    def moments(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Its output as a Gaussian's mean and log-deviation, which is what mitigations hold in place."""
        action = self.act(inputs[0].new_zeros(()), *inputs)
        return action, torch.zeros_like(action)


class CategoricalActor(Actor):
    """Writes "logits" over one-hot actions."""

    def __init__(self, in_keys: Sequence[str], mlp: nn.Module) -> None:
        super().__init__()
        self.in_keys, self.out_keys, self.mlp = list(in_keys), ["logits"], mlp

    def moments(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.mlp(*inputs).to(inputs[0].dtype).log_softmax(-1)
        return logits, torch.zeros_like(logits)

    def act(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        gumbel = -(-(0.5 * torch.erfc(-noise / math.sqrt(2))).log()).log()
        choice = (self.moments(*inputs)[0] + gumbel).argmax(-1, keepdim=True)
        return (choice == torch.arange(noise.shape[-1], device=noise.device)).to(noise.dtype)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set("logits", self.moments(*(tensordict[key] for key in self.in_keys))[0])


class GaussianActor(Actor):
    """Writes the parameters of a `SquashedGaussian`. It draws its own noise only if "noise" is absent."""

    def __init__(
        self,
        in_keys: Sequence[str],
        inputs: int,
        actions: int,
        hidden: Sequence[int],
        layer_norm: bool,
        action_scale: float,
    ) -> None:
        super().__init__()
        self.in_keys = list(in_keys)
        self.out_keys = ["loc", "log_std", "unit_noise"]
        self.mlp = make_mlp(inputs, 2 * actions, hidden, layer_norm)
        self.action_scale = action_scale

    def moments(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.split(self.mlp(*inputs).to(inputs[0].dtype))

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_std = outputs.chunk(2, -1)
        return loc * self.action_scale, (log_std + math.log(self.action_scale)).clamp(*LOG_STD_RANGE)

    def act(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        return SquashedGaussian(*self.moments(*inputs), noise).rsample()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        loc, log_std = self.moments(*(tensordict[key] for key in self.in_keys))
        noise = tensordict["noise"] if "noise" in tensordict else torch.randn_like(loc)
        return tensordict.update({"loc": loc, "log_std": log_std, "unit_noise": noise})


def make_actor(
    in_keys: Sequence[str],
    inputs: int,
    actions: int,
    hidden: Sequence[int] = (64, 64),
    layer_norm: bool = False,
    action_scale: float = 1.0,
) -> ProbabilisticActor:
    """An actor with actions in [-1, 1], at first about `action_scale` in size.

    `inputs` is the total width of `in_keys`.
    """
    return squashed(GaussianActor(in_keys, inputs, actions, hidden, layer_norm, action_scale))


def squashed(network: GaussianActor) -> ProbabilisticActor:
    return ProbabilisticActor(
        network,
        in_keys=network.out_keys,
        distribution_class=SquashedGaussian,
        default_interaction_type=InteractionType.RANDOM,
    )
