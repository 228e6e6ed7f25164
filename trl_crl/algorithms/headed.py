"""SAC with an output head for each task, which Continual World's baselines build on."""

from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.algorithms.sac import SAC
from trl_crl.errors import RunError
from trl_crl.modules import GaussianActor, Layout, SquashedGaussian

if TYPE_CHECKING:
    from trl_crl.agents import Agent
    from trl_crl.replay import EpisodeBuffer


class HeadedActor(GaussianActor):
    """Only the choice of head depends on the task. Heads are given out in the order that tasks are first met.

    A task that has none yet uses the `current` one. While exploring, `stand_in` acts in place of that.
    """

    tasks: Tensor
    current: Tensor
    stand_in: Tensor

    def __init__(self, layout: Layout, heads: int) -> None:
        sizes = layout.observations, layout.actions * heads, layout.hidden
        super().__init__(layout.actor_keys, *sizes, layout.layer_norm, layout.action_scale)
        self.heads = heads
        self.register_buffer("tasks", torch.full((heads, layout.embeddings["actor"]), torch.inf))
        for name in ("current", "stand_in"):
            self.register_buffer(name, torch.zeros((), dtype=torch.int64))

    def head_of(self, task: Tensor) -> Tensor:
        matches = ((task.unsqueeze(-2) - self.tasks).abs() < 1e-5).all(-1)
        return torch.where(matches.any(-1), matches.long().argmax(-1), self.current)

    def every_head(self, observation: Tensor, acting: bool) -> Tensor:
        """The outputs [..., heads, 2 × actions]. Unless `acting`, the steps are from replay."""
        return self.mlp(observation).unflatten(-1, (self.heads, -1))

    def of_head(self, observation: Tensor, head: Tensor, acting: bool = False) -> tuple[Tensor, Tensor]:
        chosen = head[..., None, None] == torch.arange(self.heads, device=head.device).unsqueeze(-1)
        return self.split(self.every_head(observation, acting).to(observation.dtype).where(chosen, 0).sum(-2))

    def moments(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.of_head(inputs[0], self.head_of(inputs[1]))

    def act(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        head = self.head_of(inputs[1])
        head = torch.where((noise != 0).any(-1) & (head == self.current), self.stand_in, head)
        return SquashedGaussian(*self.of_head(inputs[0], head, acting=True), noise).rsample()


class HeadedSAC(SAC):
    """For `agent=oracle`. It is told each task, and empties replay at the end of each."""

    sees_tasks = True
    kind = HeadedActor
    actor: HeadedActor
    numbers: Tensor
    steps: Tensor

    def __init__(
        self,
        layout: Layout,
        distinct_tasks: int,
        gamma: float = 0.9,
        target_entropy: float | None = None,
        alpha_init: float = 0.1,
        entropy_per_action: float = -1.0,
    ) -> None:
        if layout.discrete or not distinct_tasks:
            raise ValueError("name needs agent=oracle and continuous actions, to give each task a head")
        network = self.kind(layout, distinct_tasks)
        super().__init__(layout, gamma, target_entropy, alpha_init, entropy_per_action, network)
        self.register_buffer("numbers", torch.full((distinct_tasks,), -1))  # The task of each head.
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))  # In this task so far.

    def before_task(self, agent: Agent, task: int | None) -> None:
        known = self.numbers.tolist()
        self.numbers[head := known.index(task if task in known else -1)] = task or 0
        self.actor.current.fill_(head)
        self.actor.stand_in.fill_(head)
        self.steps.zero_()

    def after_round(self, agent: Agent, buffer: EpisodeBuffer, slots: Tensor, task_ends: bool) -> None:
        episodes = buffer.storage[slots]
        task, known = episodes["task"][:, 0] / agent.scaling.task, self.actor.tasks[int(self.actor.current)]
        if not task.allclose(known.copy_(known.where(known.isfinite(), task[0]))):
            raise RunError(f"{type(self).__name__} gives each task a head, so a task cannot drift.")
        self.steps += episodes["mask"].sum()
        self.after_episodes(episodes)
        if task_ends:
            self.after_task(agent, buffer)
            buffer.empty()

    def after_episodes(self, episodes: TensorDictBase) -> None:
        """Called once they have had their updates."""

    def after_task(self, agent: Agent, buffer: EpisodeBuffer) -> None:
        """Called before replay is emptied."""
