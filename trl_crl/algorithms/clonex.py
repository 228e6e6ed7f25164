"""ClonEx-SAC (Wołczyk et al., 2022): it clones its earlier tasks, and explores by the best of them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.algorithms.headed import HeadedSAC
from trl_crl.modules import Layout
from trl_crl.modules.maths import gaussian_kl

if TYPE_CHECKING:
    from trl_crl.agents import Agent, Conditioned
    from trl_crl.replay import EpisodeBuffer


class ClonEx(HeadedSAC):
    """As a task ends, it keeps `samples` observations, with what its actor makes of them.

    From then on, `weight` times the KL divergence from those holds the actor there. A new task first gives
    each earlier head a round of episodes. The one with the best return then acts until `exploring_steps`.
    """

    observations: Tensor
    recorded: Tensor
    kept: Tensor
    returns: Tensor

    def __init__(
        self,
        layout: Layout,
        distinct_tasks: int,
        weight: float = 100.0,
        samples: int = 10_000,
        exploring_steps: int = 10_000,
        **options: Any,
    ) -> None:
        super().__init__(layout, distinct_tasks, **options)
        if weight < 0 or not 1 <= samples * distinct_tasks <= 10**8:
            raise ValueError("weight must be at least 0, and samples from 1 to 10^8 over all the tasks")
        self.weight, self.samples, self.exploring_steps = weight, samples, exploring_steps
        self.register_buffer("observations", torch.zeros(distinct_tasks * samples, layout.observations))
        self.register_buffer("recorded", torch.zeros(distinct_tasks * samples, 2 * layout.actions))
        self.register_buffer("kept", torch.zeros((), dtype=torch.int64))  # Heads that have their samples.
        self.register_buffer("returns", torch.zeros(distinct_tasks))

    def draw_noise(self, shape: torch.Size, generator: torch.Generator) -> Mapping[str, Tensor]:
        places = torch.rand(shape, generator=generator, device=generator.device) * self.kept * self.samples
        return {
            **super().draw_noise(shape, generator),
            "clone": places.long().clamp(max=len(self.recorded) - 1),
        }

    def loss(self, agent: Agent, batch: Conditioned) -> Mapping[str, Tensor]:
        places = batch.noise["clone"]
        head = places // self.samples
        mean, log_std = self.actor.of_head(agent.scaling.observe(self.observations[places]), head)
        old_mean, old_log_std = self.recorded[places].chunk(2, -1)
        divergence = gaussian_kl(old_mean, old_log_std, mean, log_std).sum(-1)
        return {"loss_cloning": self.weight * (divergence * (head != self.actor.current)).mean()}

    def before_task(self, agent: Agent, task: int | None) -> None:
        super().before_task(agent, task)
        if self.actor.current == self.kept and self.exploring_steps:
            self.returns.fill_(torch.inf)  # So that each is tried before any is chosen again.
            self.actor.stand_in.zero_()

    def after_episodes(self, episodes: TensorDictBase) -> None:
        actor = self.actor
        if self.steps >= self.exploring_steps:
            actor.stand_in.copy_(actor.current)
        elif (tried := int(actor.stand_in)) != actor.current:
            if self.returns[tried].isinf():
                self.returns[tried] = episodes["next", "reward"].sum() / len(episodes)
            actor.stand_in.copy_(self.returns[: int(self.kept)].argmax())

    @torch.no_grad()
    def after_task(self, agent: Agent, buffer: EpisodeBuffer) -> None:
        head = self.actor.current
        seen = buffer.sample_windows(1, self.samples, 1, 0)["steps", "observation"].flatten(0, -2)
        own = slice(int(head) * self.samples, int(head + 1) * self.samples)
        self.observations[own] = seen
        self.recorded[own] = torch.cat(self.actor.of_head(agent.scaling.observe(seen), head), -1)
        self.kept.clamp_(min=int(head) + 1)
