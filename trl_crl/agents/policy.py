"""An agent as a TorchRL policy."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType, TensorDictModuleBase
from torch import Tensor
from torchrl.data import Unbounded
from torchrl.envs import TensorDictPrimer, exploration_type

from trl_crl.agents.agent import Agent
from trl_crl.compiler import Compiled, can_compile
from trl_crl.modules import SquashedGaussian


class Policy(TensorDictModuleBase):
    """Acts in a batch of envs, with the agent's live weights and without gradients.

    It samples under `ExplorationType.RANDOM`, and otherwise uses mean actions and embeddings. A recurrent
    agent overwrites "memory" at each step, and clears it wherever "step_count" is 0. It is not written under
    "next", from where TorchRL would silently drop it unless the env declares it.
    """

    scouting: Tensor

    def __init__(
        self, agent: Agent, *, generator: torch.Generator | None = None, compile: bool = False
    ) -> None:
        super().__init__()
        self.actor, self.encoder, self.scaling = agent.actor, agent.encoder, agent.scaling
        self.wiring, self.generator, self.actions = agent.wiring, generator, agent.actions
        self.standardiser = agent.standardiser
        self.register_buffer("scouting", agent.scouting)
        self.in_keys = ["observation", *(["task"] if agent.task_size else [])]
        self.out_keys = ["action"]
        self._noise_size, state_size = agent.actions, 0
        if self.encoder:
            self.in_keys += ["last_action", "last_reward", "step_count", "memory"]
            self.out_keys += ["embedding", "memory"]
            state_size = self.encoder.copies * self.encoder.hidden
            self._noise_size += self.encoder.copies * self.encoder.embedding * agent.samples_embedding
        # Memory holds the last observation, the encoders' states and, for a standardiser, the last reward.
        self._memory_sizes = [agent.observations, state_size, 1 if agent.standardiser else 0]
        self._compiled = Compiled(self._act) if compile and can_compile() else None

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that declares "memory" to an env, as TorchRL's collectors need."""
        return TensorDictPrimer({"memory": Unbounded((sum(self._memory_sizes),))}, expand_specs=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        entries = dict(tensordict.items())
        if "memory" not in entries and self.encoder:
            entries["memory"] = self._first_memory(tensordict)
        inputs = [entries[key] for key in self.in_keys]
        size, device = inputs[0].shape[0], inputs[0].device
        if exploration_type() == InteractionType.RANDOM:
            noise = torch.randn(size, self._noise_size, generator=self.generator, device=device)
        else:
            noise = torch.zeros(size, self._noise_size, device=device)

        for key, value in zip(self.out_keys, (self._compiled or self._act)(noise, *inputs), strict=True):
            # As `set`, less its checks, which cost more than the compiled step.
            tensordict._set_str(key, value, inplace=False, validated=True)
        return tensordict

    def _first_memory(self, tensordict: TensorDictBase) -> Tensor:
        step_count = tensordict["step_count"]
        if step_count.any():
            raise KeyError(
                '"memory" was lost in mid-episode. Add policy.make_tensordict_primer() to the env.'
            )
        return torch.zeros(len(step_count), sum(self._memory_sizes), device=step_count.device)

    @torch.no_grad()
    def _act(self, noise: Tensor, observation: Tensor, *others: Tensor) -> list[Tensor]:
        """From the values of `in_keys` to those of `out_keys`."""
        if self.encoder:
            carried = self._remember(noise[:, self.actions :], observation, *others)
            conditions = carried[:1]
        else:
            carried, conditions = [], [task.to(noise.dtype) / self.scaling.task for task in others]
        moments = self.actor.moments(self.scaling.observe(observation), *conditions)
        action = SquashedGaussian(*moments, noise[:, : self.actions]).rsample()
        if steps := len(self.scouting):
            *_, step_count, _ = others
            scouting = self.scouting[step_count[:, 0].clamp(max=steps - 1)]
            action = torch.where(step_count < steps, scouting, action)
        return [action, *carried]

    def _remember(
        self,
        noise: Tensor,
        observation: Tensor,
        action: Tensor,
        reward: Tensor,
        step_count: Tensor,
        memory: Tensor,
    ) -> list[Tensor]:
        """The embedding, and the next memory."""
        encoder = self.encoder
        assert encoder is not None
        previous, state, earlier_reward = memory.split(self._memory_sizes, -1)
        state = state.unflatten(-1, (encoder.copies, -1))
        transition = self.scaling.transition(previous, action, reward, observation)
        kept = []
        if self.standardiser:
            kept = [torch.where(step_count == 0, 0, transition[2])]
            step = (step_count[:, 0] - 1).clamp(0, encoder.context - 1)
            transition = self.standardiser.transition(step, earlier_reward, *transition)
        stepped = encoder.step(state, *transition)
        count = step_count.unsqueeze(-1)
        state = torch.where(count == 0, 0, torch.where(count <= encoder.context, stepped, state))
        unit = noise.unflatten(-1, (encoder.copies, -1)) if noise.numel() else None
        embedding = self.wiring.route(encoder.read(state).sample(unit), "actor")
        return [embedding, torch.cat([observation.to(state.dtype), state.flatten(1), *kept], -1)]
