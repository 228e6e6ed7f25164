"""One of the twin critics."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from trl_crl.modules.mlp import make_mlp

TWINS = 2


class Critic(TensorDictModuleBase):
    """Q(observation, embedding, action), for critic number `twin`.

    "critic_embedding" [..., 2, embedding] has a row for each twin, since each may have its own encoder.
    """

    choice: Tensor

    def __init__(
        self,
        observations: int,
        actions: int,
        embedding: int = 0,
        hidden: Sequence[int] = (64, 64),
        layer_norm: bool = False,
        *,
        twin: int = 0,
        action_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.in_keys = ["observation", "action", *(["critic_embedding"] if embedding else [])]
        self.out_keys = ["state_action_value"]
        self.mlp = make_mlp(observations + actions + embedding, 1, hidden, layer_norm)
        self.action_gain = 1 / action_scale
        # SACLoss maps one module over the twins' stacked tensors, so a tensor has to tell them apart.
        self.register_buffer("choice", torch.eye(TWINS)[twin].unsqueeze(-1))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, action, *embeddings = (tensordict[key] for key in self.in_keys)
        own = [(rows * self.choice).sum(-2) for rows in embeddings]
        value = self.mlp(observation, action * self.action_gain, *own)
        return tensordict.set("state_action_value", value.to(observation.dtype))
