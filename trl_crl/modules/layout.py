"""What an agent tells each of its parts as it builds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from torchrl.modules import MLP

from trl_crl.modules.critic import Critic, DiscreteCritic
from trl_crl.modules.mlp import make_mlp

Network = Literal["actor", "critic", "reward", "transition"]


@dataclass(frozen=True)
class Layout:
    """The sizes of an agent. With `discrete`, an action is one-hot over `actions` choices.

    `embeddings` has the width of what the conditioner tells each network.
    """

    observations: int
    actions: int
    discrete: bool = False
    hidden: Sequence[int] = (64, 64)
    layer_norm: bool = False
    critics: int = 2
    action_scale: float = 1.0
    embeddings: Mapping[Network, int] = field(default_factory=dict)

    @property
    def actor_keys(self) -> list[str]:
        return ["observation", *(["embedding"] if self.embeddings.get("actor") else [])]

    @property
    def actor_inputs(self) -> int:
        """The total width of `actor_keys`."""
        return self.observations + self.embeddings.get("actor", 0)

    def make_mlp(self, inputs: int, outputs: int) -> MLP:
        """A network of the agent's shape, over the concatenation of the arguments that it is called with."""
        return make_mlp(inputs, outputs, self.hidden, self.layer_norm)

    def make_critics(self) -> list[Critic]:
        sizes = (
            self.observations,
            self.actions,
            self.embeddings.get("critic", 0),
            self.hidden,
            self.layer_norm,
        )
        kind = DiscreteCritic if self.discrete else Critic
        return [
            kind(*sizes, twin=twin, twins=self.critics, action_scale=self.action_scale)
            for twin in range(self.critics)
        ]
