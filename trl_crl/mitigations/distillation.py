"""Keeps networks near what they once gave on stored episodes, in the manner of CLEAR and ClonEx-SAC."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.agents import Agent, Conditioned
from trl_crl.mitigations.base import Aim, PeriodicMitigation
from trl_crl.mitigations.outputs import gaussian_output, output_size
from trl_crl.modules.maths import gaussian_kl
from trl_crl.replay import EpisodeBuffer

DRAWS, STRIDE = 4093, 251  # Primes, so that episodes and steps meet the draws evenly.


class Distillation(PeriodicMitigation):
    """The mean over a batch of KL(recorded output ‖ present output), summed over `networks`.

    Each episode is recorded once, at the first consolidation after it, and counts for nothing until then.
    The record is kept in the replay, under `key`.

    Where SAC trains on sampled embeddings, each stored step keeps one draw for good, since a new one would
    count as a divergence. Held at the mean alone, networks learn an old policy there and a new one elsewhere.
    """

    draws: Tensor

    def __init__(
        self,
        agent: Agent,
        weight: float,
        networks: Sequence[Aim] = ("actor", "critic"),
        period: int = 137,
        sees_boundaries: bool = False,
        key: str = "distillation",
    ) -> None:
        super().__init__(agent, weight, networks, period, sees_boundaries)
        self._key = f"{key}_record"
        self._size = sum(output_size(agent, network) for network in self.networks)
        draws = torch.randn(DRAWS, agent.conditioner.noise_size, generator=torch.Generator().manual_seed(0))
        self.register_buffer("draws", draws, persistent=False)

    def before_storing(self, episodes: TensorDictBase) -> None:
        episodes[self._key] = self.weight.new_zeros(*episodes.shape, 1 + 2 * self._size)

    @torch.no_grad()
    def consolidate(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor) -> None:
        for some in slots.split(64):
            episodes = buffer.storage[some]
            every_step = torch.arange(episodes.shape[1], device=self.weight.device).expand(episodes.shape)
            mean, log_std = self._outputs(agent, agent.at_steps(episodes, every_step), some)
            buffer.overwrite(self._key, some, torch.cat([torch.ones_like(mean[..., :1]), mean, log_std], -1))

    def loss(self, agent: Agent, batch: Conditioned) -> Tensor:
        recorded, old_mean, old_log_std = batch.steps[self._key].split([1, self._size, self._size], -1)
        mean, log_std = self._outputs(agent, batch, batch.windows["index"])
        return (recorded * gaussian_kl(old_mean, old_log_std, mean, log_std)).sum(-1).mean()

    def _outputs(self, agent: Agent, batch: Conditioned, slots: Tensor) -> tuple[Tensor, Tensor]:
        if batch.posteriors is not None and self.draws.numel():
            steps = batch.steps.copy()
            posterior = batch.posteriors.after(steps["step"])
            noise = self.draws[(slots.unsqueeze(-1) * STRIDE + steps["step"]) % DRAWS]
            embeddings = posterior.sample(noise.view_as(posterior.mean))
            agent.wiring.write(steps, embeddings, embeddings)
            batch = batch._replace(steps=steps)
        means, log_stds = zip(*(gaussian_output(agent, batch, name) for name in self.networks), strict=True)
        return torch.cat(means, -1), torch.cat(log_stds, -1)
