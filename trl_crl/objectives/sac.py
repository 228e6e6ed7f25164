"""SAC on observations joined to task embeddings (the paper's appendix F)."""

from collections.abc import Sequence

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import SACLoss

from trl_crl.modules import Critic


class ConditionedSACLoss(SACLoss):
    """`SACLoss` with a squared error, in which the actor's term cannot train the critics' encoders.

    Embeddings are inputs, at the root and under "next": encode an episode once and shift it by a step.
    The critics' weights are copied into `qvalue_network_params`; `q_values` runs those trained copies.
    """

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
            actor,
            list(critics),
            num_qvalue_nets=len(critics),
            loss_function="l2",
            alpha_init=alpha_init,
            target_entropy=target_entropy,
            use_prioritized_weights=True,
        )
        self.make_value_estimator(gamma=gamma)
        self.target_entropy  # noqa: B018  (creates the buffer, so that it moves with the module)

    def actor_loss(self, tensordict: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        if "critic_embedding" in tensordict:
            tensordict = tensordict.copy().set("critic_embedding", tensordict["critic_embedding"].detach())
        return super().actor_loss(tensordict)

    def q_values(self, tensordict: TensorDictBase) -> Tensor:
        """Each trained critic's value [2, ..., 1] of the given actions."""
        inputs = tensordict.select(*self.qvalue_network.in_keys)
        return self._vmap_qnetworkN0(inputs, self.qvalue_network_params)[self.tensor_keys.state_action_value]
