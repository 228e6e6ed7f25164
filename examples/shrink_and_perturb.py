"""A method with no loss: every so often, shrink the weights and add noise (Ash and Adams, 2020)."""

import torch

from trl_crl.mitigations import Mitigation


class ShrinkAndPerturb(Mitigation):
    def __init__(self, agent, shrink: float = 0.8, noise: float = 0.01, period: int = 500):
        super().__init__(agent, networks=["actor", "critic"])
        self.shrink, self.noise, self.period = shrink, noise, period
        self.episodes = 0  # Plain attributes are saved too.

    @torch.no_grad()
    def after_round(self, agent, buffer, slots, task_ends):
        self.episodes += len(slots)
        if self.episodes >= self.period:
            self.episodes -= self.period
            for network in self.networks:
                for weights in agent.parameter_groups()[network].values():
                    weights.mul_(self.shrink).add_(
                        self.noise * torch.randn_like(weights)
                    )  # The run seeds this.
