"""A part that joins any agent."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import torch
from torch import Tensor

from trl_crl.agents import Agent, Conditioned, Hooks
from trl_crl.modules.layout import Network
from trl_crl.replay import EpisodeBuffer

Aim = Literal["encoder", "actor", "critic"]


class Mitigation(Hooks):
    """`Hooks` on any agent, aimed at those of `networks` that it has. `weight` multiplies its `loss`.

    It answers for any parts that it holds: their hooks run only when it calls them.
    """

    needs: ClassVar[tuple[Network, ...]] = ()  # Dynamics heads, which an agent without them is given.
    weight: Tensor

    def __init__(
        self, agent: Agent, weight: float = 1.0, networks: Sequence[Aim] = ("encoder", "actor", "critic")
    ) -> None:
        super().__init__()
        if weight < 0:
            raise ValueError(f"weight must be at least 0, not {weight}")
        groups = agent.parameter_groups()
        self.networks = [network for network in dict.fromkeys(networks) if groups[network]]
        if not self.networks:
            raise ValueError(f"networks must include one that the agent has, not only {list(networks)}")
        self.register_buffer("weight", torch.tensor(float(weight)), persistent=False)

    def forward(self, agent: Agent, batch: Conditioned) -> Tensor | Mapping[str, Tensor] | None:
        loss = self.loss(agent, batch)
        if isinstance(loss, Mapping):
            return {
                name: self.weight * term if name.partition("_")[0] == "loss" else term
                for name, term in loss.items()
            }
        return None if loss is None else self.weight * loss

    def why_idle(self) -> str | None:
        """Asked at the end of a run: why it never acted, if it did not."""
        return None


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
            pending = slots.new_tensor(self._pending).unique()
            self.consolidate(agent, buffer, pending[buffer.holds(pending)])
            self._pending, self.consolidations = [], self.consolidations + 1

    def why_idle(self) -> str | None:
        # What is consolidated after the last round's updates changes nothing.
        if self.consolidations > (not self._pending):
            return None
        return (
            "the run had one task"
            if self.sees_boundaries
            else f"the run did not outlast period={self.period}"
        )

    def get_extra_state(self) -> tuple[int, int, list[int]]:
        return self.consolidations, self._episodes, list(self._pending)

    def set_extra_state(self, state: tuple[int, int, list[int]]) -> None:
        self.consolidations, self._episodes, self._pending = state[0], state[1], list(state[2])
