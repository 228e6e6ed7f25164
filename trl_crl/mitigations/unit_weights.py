"""Weights of a fixed length, as in SimbaV2 (Lee et al., 2025)."""

from trl_crl.agents import Agent
from trl_crl.hooks import Groups
from trl_crl.mitigations.base import Mitigation


class UnitWeights(Mitigation):
    """After each update, puts the weights of each hidden unit of the actor and the critics back at length 1.

    Under layer norm, weights that grow do the same as before but learn ever more slowly.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent, networks=("actor", "critic"))

    def change_step(self, agent: Agent, steps: Groups) -> None:
        for network in self.networks:
            weights = agent.parameter_groups()[network]
            rank = max(weight.ndim for weight in weights.values())  # Critics are stacked.
            *hidden, _ = (name for name, weight in weights.items() if weight.ndim == rank)
            for name in hidden:
                if weights[name].requires_grad:
                    moved = weights[name] + steps[network][name]
                    steps[network][name] = moved / moved.norm(dim=-1, keepdim=True) - weights[name]
