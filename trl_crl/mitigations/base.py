"""What the learner and the trainer ask of a mitigation."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from trl_crl.agents import Agent, Conditioned
from trl_crl.agents.wiring import Network
from trl_crl.replay import EpisodeBuffer

Aim = Literal["encoder", "actor", "critic"]


class Mitigation(nn.Module):
    """Adds `weight` times `loss` to each update, for those of `networks` that the agent has.

    `loss` is compiled with the update: it draws no random numbers, does not branch on a tensor's value, and
    keeps its state in buffers that change in place. Those are saved in checkpoints.
    """

    needs: ClassVar[tuple[Network, ...]] = ()  # Dynamics heads, which an agent without them is given.
    sees_boundaries = False
    weight: Tensor

    def __init__(self, agent: Agent, weight: float, networks: Sequence[Aim]) -> None:
        super().__init__()
        if weight < 0:
            raise ValueError(f"weight must be at least 0, not {weight}")
        groups = agent.parameter_groups()
        self.networks = [network for network in dict.fromkeys(networks) if groups[network]]
        if not self.networks:
            raise ValueError(f"networks must include one that the agent has, not only {list(networks)}")
        self.register_buffer("weight", torch.tensor(float(weight)), persistent=False)

    def forward(self, agent: Agent, batch: Conditioned) -> Tensor:
        return self.weight * self.loss(agent, batch)

    @abstractmethod
    def loss(self, agent: Agent, batch: Conditioned) -> Tensor:
        """The unweighted term, on the batch that SAC trains on."""

    def before_storing(self, episodes: TensorDictBase) -> None:
        """May add entries to new episodes [N, T], which then come back in batches."""

    def after_round(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor, task_ends: bool) -> None:
        """Called once the new episodes, stored at `slots`, have had their updates.

        `task_ends` is False unless the mitigation's `sees_boundaries` is set.
        """


class PeriodicMitigation(Mitigation):
    """Consolidates every `period` episodes or, with `sees_boundaries`, at the end of each task."""

    def __init__(
        self, agent: Agent, weight: float, networks: Sequence[Aim], period: int, sees_boundaries: bool
    ) -> None:
        super().__init__(agent, weight, networks)
        if period < 1:
            raise ValueError(f"period must be at least 1 episode, not {period}")
        self.period, self.sees_boundaries = period, sees_boundaries
        self.consolidations = self._episodes = 0
        self._pending: list[int] = []

    @abstractmethod
    def consolidate(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor) -> None:
        """Take note of the agent as it is now. `slots` hold the episodes since the last time."""

    def after_round(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor, task_ends: bool) -> None:
        self._pending += slots.tolist()
        before, self._episodes = self._episodes, self._episodes + len(slots)
        if task_ends if self.sees_boundaries else self._episodes // self.period > before // self.period:
            self.consolidate(agent, buffer, slots.new_tensor(self._pending).unique())
            self._pending, self.consolidations = [], self.consolidations + 1

    def get_extra_state(self) -> tuple[int, int, list[int]]:
        return self.consolidations, self._episodes, list(self._pending)

    def set_extra_state(self, state: tuple[int, int, list[int]]) -> None:
        self.consolidations, self._episodes, self._pending = state[0], state[1], list(state[2])
