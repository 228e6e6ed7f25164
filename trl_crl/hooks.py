"""The moments at which any part of an agent, or a mitigation, can act."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

if TYPE_CHECKING:
    from trl_crl.agents import Agent, Conditioned
    from trl_crl.replay import EpisodeBuffer

Groups = dict[str, dict[str, Tensor]]


class Hooks(nn.Module):
    """A part of a method. Override what you need: its parameters are trained, and its state is saved.

    `loss` and `change_step` are compiled with the update. There, branch on no tensor's value, change tensors
    only in place, and draw random numbers only from torch. The other hooks are plain Python.

    A part learns of tasks only if it sets `sees_boundaries` or `sees_tasks`, and reports then say so.
    """

    sees_boundaries = False
    sees_tasks = False

    def draw_noise(self, shape: torch.Size, generator: torch.Generator) -> Mapping[str, Tensor]:
        """Random numbers [*shape, ...] for the updates, which come back in `batch.noise`."""
        return {}

    def loss(self, agent: Agent, batch: Conditioned) -> Tensor | Mapping[str, Tensor] | None:
        """A number to minimise; or named numbers to log, of which those named "loss_*" are minimised."""
        return None

    def change_step(self, agent: Agent, steps: Groups) -> None:
        """Replace any of `steps[group][name]`, which the optimiser is about to add to the weights."""

    def before_storing(self, episodes: TensorDictBase) -> None:
        """Sees new episodes [N, T], and may add entries to them, which then come back in batches."""

    def after_round(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor, task_ends: bool) -> None:
        """Called once the new episodes, stored at `slots`, have had their updates.

        `task_ends` is False unless the part sees boundaries or tasks.
        """

    def before_task(self, agent: Agent, task: int | None) -> None:
        """Called as each task starts, if the part sees boundaries. `task` is None unless it sees tasks."""


def hooks_in(module: nn.Module) -> Iterator[tuple[str, Hooks]]:
    """Each part within `module`, itself included, by its path. A target is only a copy, and has no say."""
    for path, part in module.named_modules():
        if isinstance(part, Hooks) and "target_" not in path:
            yield path, part


def overrides(part: Hooks, hook: str) -> bool:
    return getattr(type(part), hook) is not getattr(Hooks, hook)


def gradients_of(
    losses: Sequence[Tensor], parameters: Sequence[Tensor], retain_graph: bool = False
) -> list[Tensor]:
    """The gradient of their sum. It is zero for a frozen parameter, and a constant loss adds nothing."""
    free, losses = ([part for part in group if part.requires_grad] for group in (parameters, losses))
    found = iter(
        torch.autograd.grad(losses, free, materialize_grads=True, retain_graph=retain_graph)
        if free and losses
        else ()
    )
    return [next(found) if part.requires_grad and losses else torch.zeros_like(part) for part in parameters]
