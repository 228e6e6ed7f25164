"""SAC on observations joined to task embeddings (the paper's appendix F)."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import DiscreteSACLoss, SACLoss

from trl_crl.modules import Critic


class ConditionedLoss:
    """Goes before one of TorchRL's actor-critic losses, as in `class Loss(ConditionedLoss, TD3Loss)`.

    The actor's term then cannot train the critics' encoders. Embeddings are inputs, at the root and under
    "next": encode an episode once and shift it by a step.
    """

    @property
    def critic(self) -> tuple[Any, Any]:
        """The critics' module, and their trained weights."""
        name = "qvalue_network" if hasattr(self, "qvalue_network") else "value_network"
        return getattr(self, name), getattr(self, f"{name}_params")

    def convert_to_functional(self, module: Any, *arguments: Any, **options: Any) -> None:
        # From a list of one, TorchRL stacks tensors that are not parameters, and so would never be trained.
        alone = isinstance(module, list) and len(module) == 1
        super().convert_to_functional(module[0] if alone else module, *arguments, **options)  # type: ignore[misc]

    def actor_loss(self, tensordict: TensorDictBase) -> Any:
        return super().actor_loss(_detached(tensordict))  # type: ignore[misc]

    def loss_actor(self, tensordict: TensorDictBase) -> Any:
        return super().loss_actor(_detached(tensordict))  # type: ignore[misc]  # DDPG's name for it.

    def q_values(self, tensordict: TensorDictBase) -> Tensor:
        """Each trained critic's value [critics, ..., 1] of the given actions."""
        critic, stacked = self.critic

        def value(inputs: TensorDictBase, weights: TensorDictBase) -> Tensor:
            with weights.to_module(critic, preserve_module_state=False):
                return critic(inputs)[critic.out_keys[0]]

        inputs = tensordict.select(*critic.in_keys)
        values = (
            torch.vmap(value, (None, 0))(inputs, stacked) if stacked.ndim else value(inputs, stacked)[None]
        )
        return values if "action" in critic.in_keys else (values * tensordict["action"]).sum(-1, keepdim=True)


def _detached(steps: TensorDictBase) -> TensorDictBase:
    has_embedding = "critic_embedding" in steps
    return (
        steps.copy().set("critic_embedding", steps["critic_embedding"].detach()) if has_embedding else steps
    )


class ConditionedSACLoss(ConditionedLoss, SACLoss):
    """`SACLoss` with a squared error. The critics' weights are copied into `qvalue_network_params`."""

    def __init__(
        self,
        actor: ProbabilisticActor,
        critics: Sequence[Critic],
        *,
        gamma: float,
        target_entropy: float,
        alpha_init: float = 1.0,
    ) -> None:
        super().__init__(actor, list(critics), **_shared(critics, alpha_init, target_entropy))
        self.make_value_estimator(gamma=gamma)
        self.target_entropy  # noqa: B018  (creates the buffer, so that it moves with the module)


class ConditionedDiscreteSACLoss(ConditionedLoss, DiscreteSACLoss):
    """The same for one-hot actions (Christodoulou, 2019), with `DiscreteCritic`s."""

    def __init__(
        self,
        actor: ProbabilisticActor,
        critics: Sequence[Critic],
        *,
        gamma: float,
        target_entropy: float,
        alpha_init: float = 1.0,
    ) -> None:
        super().__init__(
            actor, list(critics), action_space="one-hot", **_shared(critics, alpha_init, target_entropy)
        )
        self.make_value_estimator(gamma=gamma)


def _shared(critics: Sequence[Critic], alpha_init: float, target_entropy: float) -> dict[str, Any]:
    return {
        "num_qvalue_nets": len(critics),
        "loss_function": "l2",
        "alpha_init": alpha_init,
        "target_entropy": target_entropy,
        "use_prioritized_weights": True,
    }
