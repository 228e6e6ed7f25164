"""An agent as a TorchRL policy."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType, TensorDictModuleBase
from torch import Tensor
from torchrl.data import Unbounded
from torchrl.envs import TensorDictPrimer, exploration_type

from trl_crl.agents.agent import Agent
from trl_crl.compiler import Compiled, can_compile
from trl_crl.modules.state import State, choose, pack, unpack

# Envs that a compiled policy takes at once. One build then serves every batch size.
BLOCK = 12


class Policy(TensorDictModuleBase):
    """Acts in envs of any batch shape, with the agent's live weights and without gradients.

    It samples under `ExplorationType.RANDOM`, and otherwise uses mean actions and embeddings. A recurrent
    agent overwrites "memory" at each step, and clears it wherever "step_count" is 0. It is not written under
    "next", from where TorchRL would silently drop it unless the env declares it.
    """

    def __init__(
        self, agent: Agent, *, generator: torch.Generator | None = None, compile: bool = False
    ) -> None:
        super().__init__()
        self.actor, self.conditioner, self.scaling = agent.actor, agent.conditioner, agent.scaling
        self.layout, self.generator = agent.layout, generator
        self.in_keys, self.out_keys = ["observation", *self.conditioner.in_keys], ["action"]
        if self.conditioner.remembers:
            self.in_keys += ["last_action", "last_reward", "step_count", "memory"]
            self.out_keys += ["embedding", "memory"]
        self._memory_size = pack(self._initial_memory(1), torch.float32).shape[-1]
        self._compiled = Compiled(self._act) if compile and can_compile() else None

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that declares "memory" to an env, as TorchRL's collectors need."""
        return TensorDictPrimer({"memory": Unbounded((self._memory_size,))}, expand_specs=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        entries = dict(tensordict.items())
        if "memory" not in entries and self.conditioner.remembers:
            entries["memory"] = self._first_memory(entries["step_count"])
        inputs = [entries[key] for key in self.in_keys]
        if len(shape := inputs[0].shape[:-1]) != 1:
            inputs = [entry.reshape(-1, entry.shape[-1]) for entry in inputs]
        size, device = (len(inputs[0]), self.layout.actions + self.conditioner.noise_size), inputs[0].device
        if exploration_type() == InteractionType.RANDOM:
            noise = torch.randn(size, generator=self.generator, device=device)
        else:
            noise = torch.zeros(size, device=device)

        outputs = (
            self._compiled.in_blocks(BLOCK, noise, *inputs) if self._compiled else self._act(noise, *inputs)
        )
        for key, value in zip(self.out_keys, outputs, strict=True):
            # As `set`, less its checks, which cost more than the compiled step.
            value = value if len(shape) == 1 else value.view(*shape, -1)
            tensordict._set_str(key, value, inplace=False, validated=True)
        return tensordict

    def _first_memory(self, step_count: Tensor) -> Tensor:
        if step_count.any():
            raise KeyError(
                '"memory" was lost in mid-episode. Add policy.make_tensordict_primer() to the env.'
            )
        return torch.zeros(*step_count.shape[:-1], self._memory_size, device=step_count.device)

    def _initial_memory(self, count: int) -> tuple[Tensor, State]:
        """The last observation, and the conditioner's state."""
        with self.scaling.observation_gain.device:
            return torch.zeros(count, self.layout.observations), self.conditioner.initial_state(count)

    @torch.no_grad()
    def _act(self, noise: Tensor, *inputs: Tensor) -> list[Tensor]:
        """From the values of `in_keys` to those of `out_keys`."""
        seen, conditioner = dict(zip(self.in_keys, inputs, strict=True)), self.conditioner
        observation, (_, state) = seen["observation"], (start := self._initial_memory(len(noise)))
        if conditioner.remembers:
            previous, earlier = unpack(seen["memory"], start)
            transition = self.scaling.transition(
                previous, seen["last_action"], seen["last_reward"], observation
            )
            state = choose(seen["step_count"] == 0, state, conditioner.step(earlier, *transition))
        for_action, for_embedding = noise.split([self.layout.actions, conditioner.noise_size], -1)
        embedding = conditioner.embed(state, for_embedding, *(seen[key] for key in conditioner.in_keys))
        told = [] if embedding is None else [embedding]
        action = self.actor.act(for_action, self.scaling.observe(observation), *told)
        if not conditioner.remembers:
            return [action]
        action = conditioner.change_action(action, seen["step_count"])
        return [action, *told, pack((observation, state), noise.dtype)]
