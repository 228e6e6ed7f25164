"""Which encoder feeds which network, and which losses train it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.modules.layout import Network


@dataclass(frozen=True)
class Role:
    """One encoder. Its embedding goes to the networks in `feeds`; only those in `trained_by` train it.

    With `per_critic`, each critic has its own copy.
    """

    feeds: tuple[Network, ...]
    trained_by: tuple[Network, ...]
    per_critic: bool = False

    def __post_init__(self) -> None:
        if not self.trained_by or not set(self.trained_by) <= set(self.feeds):
            raise ValueError(
                f"trained_by must be some of feeds {list(self.feeds)}, not {list(self.trained_by)}"
            )
        if self.per_critic and set(self.feeds) != {"critic"}:
            raise ValueError("per_critic needs feeds=[critic]")


class Wiring:
    """Lays roles out as the copies of one stacked encoder, and routes their embeddings [..., G, E]."""

    def __init__(self, roles: Sequence[Role] = (), critics: int = 2) -> None:
        # Copies that the critics train come first, so that one slice selects those that need a target.
        ordered = sorted(roles, key=lambda role: "critic" not in role.trained_by)
        self.copies = [(role, twin) for role in ordered for twin in range(critics if role.per_critic else 1)]
        self.tracked = sum("critic" in role.trained_by for role, _ in self.copies)
        self.critics = critics

    def feeding(self, network: Network, twin: int = 0) -> list[int]:
        return [
            number
            for number, (role, owner) in enumerate(self.copies)
            if network in role.feeds and (owner == twin or not role.per_critic)
        ]

    def route(self, embeddings: Tensor, network: Network, twin: int = 0) -> Tensor:
        """What `network` sees, detached from each encoder that its loss must not train."""
        parts = []
        for number in self.feeding(network, twin):
            part = embeddings[..., number, :]
            parts.append(part if network in self.copies[number][0].trained_by else part.detach())
        return torch.cat(parts, -1)

    def write(self, steps: TensorDictBase, for_actor: Tensor, for_critics: Tensor) -> None:
        """Set the entries from which the actor and the critics read their embeddings."""
        steps["embedding"] = self.route(for_actor, "actor")
        rows = [self.route(for_critics, "critic", twin) for twin in range(self.critics)]
        steps["critic_embedding"] = torch.stack(rows, -2)
