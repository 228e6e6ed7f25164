"""One of an agent's critics."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from trl_crl.modules.mlp import make_mlp


class Critic(TensorDictModuleBase):
    """Q(observation, embedding, action), for critic number `twin` of `twins`.

    "critic_embedding" [..., twins, embedding] has a row for each, since each may have its own encoder.
    """

    choice: Tensor
    reads_action = True

    def __init__(
        self,
        observations: int,
        actions: int,
        embedding: int = 0,
        hidden: Sequence[int] = (64, 64),
        layer_norm: bool = False,
        *,
        twin: int = 0,
        twins: int = 2,
        action_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.in_keys = [
            "observation",
            *["action"] * self.reads_action,
            *["critic_embedding"] * bool(embedding),
        ]
        self.out_keys = ["state_action_value" if self.reads_action else "action_value"]
        inputs, outputs = (observations + actions, 1) if self.reads_action else (observations, actions)
        self.mlp = make_mlp(inputs + embedding, outputs, hidden, layer_norm)
        self.action_gain = 1 / action_scale
        # TorchRL maps one module over the critics' stacked tensors, so a tensor has to tell them apart.
        self.register_buffer("choice", torch.eye(twins)[twin].unsqueeze(-1))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        inputs = [observation := tensordict["observation"]]
        if self.reads_action:
            inputs.append(tensordict["action"] * self.action_gain)
        if "critic_embedding" in self.in_keys:
            inputs.append((tensordict["critic_embedding"] * self.choice).sum(-2))
        return tensordict.set(self.out_keys[0], self.mlp(*inputs).to(observation.dtype))


class DiscreteCritic(Critic):
    """As `Critic`, but it writes "action_value", with an entry for each of `actions` choices."""

    reads_action = False
