"""Parts of CrossQ (Bhatt et al., 2024) and SimbaV2 (Lee et al., 2025), which defaults.yaml tries."""

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import BatchRenorm1d
from torchrl.objectives import CrossQLoss

from trl_crl.algorithms import SAC, Algorithm
from trl_crl.modules import Critic, Layout, make_actor
from trl_crl.objectives import ConditionedLoss, ConditionedSACLoss

BINS, LOG_RANGE = 51, 5.0


class _OverSteps(BatchRenorm1d):
    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.float().flatten(0, -2)).view(values.shape)


class _CrossQLoss(ConditionedLoss, CrossQLoss):
    pass


class _RenormedCritic(Critic):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.observations, layout.actions)
        layers: list[nn.Module] = [_OverSteps(width := layout.observations + layout.actions, warmup_steps=0)]
        for units in layout.hidden:
            layers += [nn.Linear(width, units), nn.ReLU(), _OverSteps(width := units, warmup_steps=0)]
        self.mlp = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        inputs = torch.cat([steps["observation"], steps["action"]], -1)
        return steps.set("state_action_value", self.mlp(inputs).float())


class _CategoricalCritic(Critic):
    """A distribution over bins that are evenly spaced in the signed logarithm of the value."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.observations, layout.actions)
        self.mlp = layout.make_mlp(layout.observations + layout.actions, BINS)

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        steps["logits"] = logits = self.mlp(steps["observation"], steps["action"]).float().log_softmax(-1)
        mean = (logits.exp() * torch.linspace(-LOG_RANGE, LOG_RANGE, BINS)).sum(-1, keepdim=True)
        return steps.set("state_action_value", mean.sign() * (mean.abs().exp() - 1))


class _CategoricalLoss(ConditionedSACLoss):
    def qvalue_v2_loss(self, steps: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        target = self._compute_target_v2(steps)
        place = (target.sign() * (1 + target.abs()).log()).clamp(-LOG_RANGE, LOG_RANGE).unsqueeze(-1)
        gaps = (place - torch.linspace(-LOG_RANGE, LOG_RANGE, BINS)).abs() * (BINS - 1) / (2 * LOG_RANGE)
        guess = self._vmap_qnetworkN0(steps.select("observation", "action"), self.qvalue_network_params)
        loss = -((1 - gaps).clamp(min=0) * guess["logits"]).sum((0, -1)).mean()
        return loss, {"td_error": (guess["state_action_value"][0, ..., 0] - target).detach().square()}


class OtherCritics(SAC):
    """For `agent=sac`: CrossQ's renormalised critics without targets, or else categorical ones."""

    def __init__(
        self, layout: Layout, gamma: float, alpha_init: float, crossq: bool, entropy_per_action: float = -1.0
    ) -> None:
        actor = make_actor(
            ["observation"], layout.observations, layout.actions, layout.hidden, layout.layer_norm
        )
        shared = {"alpha_init": alpha_init, "target_entropy": entropy_per_action * layout.actions}
        critics = [(_RenormedCritic if crossq else _CategoricalCritic)(layout) for _ in range(2)]
        if crossq:
            loss = _CrossQLoss(actor, critics, loss_function="l2", **shared)
            loss.make_value_estimator(gamma=gamma)
        else:
            loss = _CategoricalLoss(actor, critics, gamma=gamma, **shared)
        Algorithm.__init__(self, layout, actor.module[0], loss)
