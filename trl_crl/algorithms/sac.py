"""Soft actor-critic."""

import math

from torchrl.modules import OneHotCategorical, ProbabilisticActor

from trl_crl.algorithms.base import Algorithm
from trl_crl.hooks import Groups
from trl_crl.modules import GaussianActor, Layout
from trl_crl.modules.actor import CategoricalActor, squashed
from trl_crl.objectives import ConditionedDiscreteSACLoss, ConditionedSACLoss

# Of a uniform choice's entropy. TorchRL's 0.98 leaves a policy all but random.
DISCRETE_ENTROPY_SHARE = 0.5


class SAC(Algorithm):
    """SAC, continuous or discrete, with a learned temperature and the lowest of any number of critics.

    `target_entropy` defaults to `entropy_per_action` times the action's size or, if discrete, to half a
    uniform choice's entropy. A subclass with continuous actions may pass its `own_actor`.
    """

    def __init__(
        self,
        layout: Layout,
        gamma: float = 0.9,
        target_entropy: float | None = None,
        alpha_init: float = 0.1,
        entropy_per_action: float = -1.0,
        own_actor: GaussianActor | None = None,
    ) -> None:
        keys, inputs, actions = layout.actor_keys, layout.actor_inputs, layout.actions
        if layout.discrete:
            network = CategoricalActor(keys, layout.make_mlp(inputs, actions))
            unchecked = {"validate_args": False}  # The checks branch on values, which cannot be compiled.
            actor = ProbabilisticActor(
                network, ["logits"], distribution_class=OneHotCategorical, distribution_kwargs=unchecked
            )
            entropy = DISCRETE_ENTROPY_SHARE * math.log(actions) if target_entropy is None else target_entropy
            if not 0 <= entropy <= math.log(actions):
                raise ValueError(f"target_entropy must be from 0 to log {actions}, not {entropy}")
        else:
            shape = layout.hidden, layout.layer_norm, layout.action_scale
            actor = squashed(own_actor or GaussianActor(keys, inputs, actions, *shape))
            entropy = entropy_per_action * actions if target_entropy is None else target_entropy
        kind = ConditionedDiscreteSACLoss if layout.discrete else ConditionedSACLoss
        loss = kind(actor, layout.make_critics(), gamma=gamma, target_entropy=entropy, alpha_init=alpha_init)
        super().__init__(layout, actor.module[0], loss)

    def parameter_groups(self) -> Groups:
        return super().parameter_groups() | {"alpha": {"log_alpha": self.loss_module.log_alpha}}
