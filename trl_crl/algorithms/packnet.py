"""PackNet (Mallya and Lazebnik, 2018), on the actor, as Continual World applies it (Wołczyk et al., 2021)."""

from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from trl_crl.algorithms.headed import HeadedActor, HeadedSAC
from trl_crl.hooks import Groups
from trl_crl.modules import Layout

if TYPE_CHECKING:
    from trl_crl.agents import Agent
    from trl_crl.replay import EpisodeBuffer


class PackedActor(HeadedActor):
    """Each weight of a hidden layer has an owner: a head, which uses its own and those of earlier heads."""

    def __init__(self, layout: Layout, heads: int) -> None:
        super().__init__(layout, heads)
        self.packed = [number for number, layer in enumerate(self.mlp) if isinstance(layer, nn.Linear)][:-1]
        for number in self.packed:
            self.register_buffer(
                f"owners_{number}", torch.zeros_like(self.mlp[number].weight, dtype=torch.int64)
            )

    def owners(self, number: int) -> Tensor:
        return self.get_buffer(f"owners_{number}")

    def every_head(self, observation: Tensor, acting: bool) -> Tensor:
        # Replay holds only the current task, so an update needs only its network.
        users = torch.arange(self.heads, device=observation.device) if acting else self.current.view(1)
        values, (*body, last) = observation.flatten(0, -2), self.mlp
        for number, layer in enumerate(body):
            if number in self.packed:
                values = (
                    values @ (layer.weight * (self.owners(number) <= users.view(-1, 1, 1))).mT + layer.bias
                )
            else:
                values = layer(values)
        outputs = last(values).unflatten(-1, (self.heads, -1))
        own = outputs.diagonal(dim1=0, dim2=2).mT if acting else outputs[0]
        return own.unflatten(0, observation.shape[:-1])


class PackNet(HeadedSAC):
    """A task trains the free weights. After `prune_after` env steps, or at its end, it keeps the largest.

    It leaves an equal share for each task to come, and spends its other steps retraining those that it kept.
    Biases and layer norms train in the first task alone. A task that comes again stays as it was.
    """

    kind = PackedActor
    actor: PackedActor
    finished: Tensor

    def __init__(self, layout: Layout, distinct_tasks: int, prune_after: int, **options: Any) -> None:
        super().__init__(layout, distinct_tasks, **options)
        if prune_after < 1:
            raise ValueError(f"prune_after must be at least 1 step, not {prune_after}")
        self.prune_after = prune_after
        self.register_buffer("finished", torch.zeros((), dtype=torch.int64))  # Heads that train no more.

    def change_step(self, agent: Agent, steps: Groups) -> None:
        actor, head = self.actor, self.actor.current
        for name, step in steps["actor"].items():
            _, number, kind = name.split(".")
            if int(number) == len(actor.mlp) - 1:
                rows = torch.arange(len(step), device=step.device) // (len(step) // actor.heads) == head
                free = rows.unsqueeze(-1) if kind == "weight" else rows
            elif int(number) in actor.packed and kind == "weight":
                free = actor.owners(int(number)) == head
            else:
                free = head == 0
            steps["actor"][name] = step * (free & (head == self.finished))

    def after_episodes(self, episodes: TensorDictBase) -> None:
        if self.steps >= self.prune_after:
            self._prune()

    def after_task(self, agent: Agent, buffer: EpisodeBuffer) -> None:
        self._prune()
        self.finished.clamp_(min=int(self.actor.current) + 1)

    @torch.no_grad()
    def _prune(self) -> None:
        head = int(self.actor.current)
        for number in self.actor.packed:
            owners, weight = self.actor.owners(number).view(-1), self.actor.mlp[number].weight.view(-1)
            if head == self.finished and owners.max() == head:
                own = (owners == head).nonzero()[:, 0]
                kept = len(own) // (self.actor.heads - head)
                freed = own[weight[own].abs().argsort(descending=True, stable=True)[kept:]]
                owners[freed], weight[freed] = head + 1, 0
