"""Penalties ½ Σᵢ Ωᵢ (θᵢ − θ*ᵢ)², where θ* are the weights at the last consolidation."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from trl_crl.agents import Agent, Conditioned
from trl_crl.hooks import gradients_of
from trl_crl.mitigations.base import Aim, PeriodicMitigation
from trl_crl.mitigations.outputs import gaussian_output
from trl_crl.replay import EpisodeBuffer


class L2(PeriodicMitigation):
    """Every weight has the importance Ω = 1, from the first consolidation on."""

    anchor: Tensor
    importance: Tensor

    def __init__(
        self,
        agent: Agent,
        weight: float,
        networks: Sequence[Aim] = ("encoder", "actor"),
        period: int = 137,
        sees_boundaries: bool = False,
    ) -> None:
        super().__init__(agent, weight, networks, period, sees_boundaries)
        self.register_buffer("anchor", self._weights(agent).detach())
        self.register_buffer("importance", torch.zeros_like(self.anchor))

    def loss(self, agent: Agent, batch: Conditioned) -> Tensor:
        return 0.5 * (self.importance * (self._weights(agent) - self.anchor).square()).sum()

    def consolidate(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor) -> None:
        self.anchor.copy_(self._weights(agent).detach())
        self.importance.fill_(1)

    def _weights(self, agent: Agent) -> Tensor:
        groups = agent.parameter_groups()
        return torch.cat([part.flatten() for network in self.networks for part in groups[network].values()])


class Measured(L2):
    """Measures importance on `samples` transitions since the last consolidation, one gradient for each.

    Each network's measurement is scaled to a mean of 1, so that one weight suits them all.
    """

    def __init__(
        self,
        agent: Agent,
        weight: float,
        networks: Sequence[Aim] = ("encoder", "actor"),
        period: int = 137,
        sees_boundaries: bool = False,
        samples: int = 32,
        seed: int = 0,
    ) -> None:
        super().__init__(agent, weight, networks, period, sees_boundaries)
        if not 1 <= samples <= 100_000:
            raise ValueError(f"samples must be from 1 to 100000, not {samples}")
        self.samples, self._seed = samples, seed

    @abstractmethod
    def score(self, mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
        """For each entry of a network's output, the term whose gradient is measured."""

    @abstractmethod
    def magnitude(self, gradient: Tensor) -> Tensor: ...

    @abstractmethod
    def accumulate(self, measured: Tensor) -> Tensor:
        """The new importance."""

    def consolidate(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor) -> None:
        # A stream of its own leaves training's random numbers as they would be without it.
        generator = torch.Generator(slots.device).manual_seed(self._seed + self.consolidations)
        which, when = torch.rand(2, self.samples, generator=generator, device=slots.device)
        episodes = buffer.storage[slots[(which * len(slots)).long()]]
        step = (when * episodes["mask"].sum(-1)).long().unsqueeze(-1)
        with torch.enable_grad():
            batch = agent.at_steps(episodes, step)
            measured = [self.measure(agent, batch, network, generator) for network in self.networks]
        self.importance.copy_(self.accumulate(torch.cat(measured)))
        self.anchor.copy_(self._weights(agent).detach())

    def measure(self, agent: Agent, batch: Conditioned, network: Aim, generator: torch.Generator) -> Tensor:
        parameters = list(agent.parameter_groups()[network].values())
        mean, log_std = gaussian_output(agent, batch, network)
        noise = torch.randn(mean.shape, generator=generator, device=mean.device)
        total = mean.new_zeros(sum(part.numel() for part in parameters))
        for score in self.score(mean, log_std, noise).sum(-1).flatten():
            gradients = gradients_of([score], parameters, retain_graph=True)
            total += self.magnitude(torch.cat([gradient.flatten() for gradient in gradients]))
        return total / total.mean().clamp(min=torch.finfo(total.dtype).tiny)


class EWC(Measured):
    """Online elastic weight consolidation: Ω ← `decay` · Ω + F, with F the diagonal Fisher information."""

    def __init__(
        self,
        agent: Agent,
        weight: float,
        networks: Sequence[Aim] = ("encoder", "actor"),
        period: int = 137,
        sees_boundaries: bool = False,
        samples: int = 32,
        seed: int = 0,
        decay: float = 0.9,
    ) -> None:
        super().__init__(agent, weight, networks, period, sees_boundaries, samples, seed)
        if not 0 <= decay <= 1:
            raise ValueError(f"decay must be between 0 and 1, not {decay}")
        self.decay = decay

    def score(self, mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
        """The log-likelihood of the network's own sample, less a constant."""
        sample = (mean + log_std.exp() * noise).detach()
        return -0.5 * ((sample - mean) / log_std.exp()).square() - log_std

    def magnitude(self, gradient: Tensor) -> Tensor:
        return gradient.square()

    def accumulate(self, measured: Tensor) -> Tensor:
        return self.decay * self.importance + measured


class MAS(Measured):
    """Memory aware synapses: Ω is the mean, over all consolidations, of |∂‖output‖² / ∂θ|."""

    def score(self, mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
        return mean.square()

    def magnitude(self, gradient: Tensor) -> Tensor:
        return gradient.abs()

    def accumulate(self, measured: Tensor) -> Tensor:
        return self.importance + (measured - self.importance) / (self.consolidations + 1)
