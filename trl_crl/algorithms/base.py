"""What an agent asks of its algorithm."""

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.hooks import Groups, Hooks
from trl_crl.modules import Actor, Layout
from trl_crl.objectives import ConditionedLoss


class Algorithm(Hooks):
    """An `actor`, and the TorchRL `loss_module` that trains it and holds the critics and the targets.

    Called on steps, it gives the loss's terms. The steps have scaled observations and rewards, the
    embeddings, and a standard normal "noise" of the action's shape, at the root and under "next".
    """

    def __init__(self, layout: Layout, actor: Actor, loss_module: Any) -> None:
        super().__init__()
        if not isinstance(loss_module, ConditionedLoss):
            raise ValueError(
                f"loss_module must be a `class Loss(ConditionedLoss, {type(loss_module).__name__})`"
            )
        self.layout, self.actor = layout, actor
        self.loss_module: Any = loss_module
        # The learner moves `target_groups`. Unless told so, TorchRL warns that nothing does.
        updated = vars(loss_module)["_has_update_associated"]
        updated.update(dict.fromkeys(updated, True))

    def parameter_groups(self) -> Groups:
        """The trained parameters of each network, by name."""
        actor: dict[str, Tensor] = dict(self.actor.named_parameters())
        return {"critic": _named(self.loss_module.critic[1]), "actor": actor}

    def target_groups(self) -> Groups:
        """For each of `parameter_groups` that has a Polyak average, that average under the same names."""
        children = dict(self.loss_module.named_children())
        following = {
            id(source): children[f"target_{name}"][key]
            for name in children
            if f"target_{name}" in children
            for key, source in children[name].items(True, True)
            if isinstance(source, torch.nn.Parameter)
        }
        targets = {
            group: {name: following.pop(id(part)) for name, part in members.items() if id(part) in following}
            for group, members in self.parameter_groups().items()
        }
        if following:
            raise ValueError("algorithm has a target that follows none of its parameter_groups")
        return {group: members for group, members in targets.items() if members}

    def draw_noise(self, shape: torch.Size, generator: torch.Generator) -> Mapping[str, Tensor]:
        size = (*shape, self.layout.actions)
        return {
            key: torch.randn(size, generator=generator, device=generator.device)
            for key in ("action", "next_action")
        }

    def forward(self, steps: TensorDictBase) -> dict[str, Tensor]:
        return {name: term.mean() if term.ndim else term for name, term in self.loss_module(steps).items()}


def _named(weights: TensorDictBase) -> dict[str, Tensor]:
    return {
        key if isinstance(key, str) else ".".join(key): part
        for key, part in weights.items(True, True)
        if isinstance(part, torch.nn.Parameter)
    }
