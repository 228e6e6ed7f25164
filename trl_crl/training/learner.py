"""One update (losses, gradients, Adam, targets) as a single function, compiled or not."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from trl_crl.agents import Agent
from trl_crl.compiler import Compiled, can_compile
from trl_crl.mitigations import Mitigation
from trl_crl.replay import EpisodeBuffer

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8
# Sampled transitions fetched at once: enough to hide the cost of a fetch, few enough to stay in cache.
FETCH_SIZE = 32_768


def flatten(parameters: Sequence[Tensor]) -> Tensor:
    """Move `parameters` into one vector, of which they become views."""
    flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view_as(parameter)
    return flat


class Learner:
    """Trains `agent` from `buffer`. Move the agent to its device first, and not afterwards.

    `lr` is one rate, or one for each of the agent's parameter groups. A batch has `batch_size` transitions:
    `steps_per_sample` from each episode for a recurrent agent, and one from each for the others.
    """

    def __init__(
        self,
        agent: Agent,
        buffer: EpisodeBuffer,
        generator: torch.Generator,
        *,
        batch_size: int = 256,
        steps_per_sample: int = 8,
        lr: float | Mapping[str, float] = 1e-3,
        tau: float = 0.02,
        compile: bool = True,
        precision: Literal["fp32", "bf16"] = "fp32",
        mitigations: Mapping[str, Mitigation] | None = None,
    ) -> None:
        self.agent, self.buffer, self.generator, self.precision = agent, buffer, generator, precision
        self.mitigations = dict(mitigations or {})
        self._steps = steps_per_sample if agent.context else 1
        if batch_size % self._steps:
            raise ValueError(
                f"batch_size must be a multiple of steps_per_sample {self._steps}, not {batch_size}"
            )
        self._episodes = batch_size // self._steps

        groups = agent.parameter_groups()
        rates = lr if isinstance(lr, Mapping) else dict.fromkeys(groups, lr)
        self._parameters = [parameter for group in groups.values() for parameter in group.values()]
        weights = flatten(self._parameters)
        self.state = {
            "weights": weights,
            "targets": flatten(
                [target for group in agent.target_groups().values() for target in group.values()]
            ),
            "first_moment": torch.zeros_like(weights),
            "second_moment": torch.zeros_like(weights),
            # Adam's bias corrections 1 - βᵗ. A power in the update would be computed for every parameter.
            "first_correction": weights.new_zeros(1),
            "second_correction": weights.new_zeros(1),
        }
        # Tensors, not numbers, so that other values share the compiled code.
        self._rates = torch.cat(
            [weights.new_full([p.numel()], rates[name]) for name in groups for p in groups[name].values()]
        )
        self._tau = weights.new_tensor([tau])

        self.compiled = compile and can_compile()
        self._step = Compiled(self._update, list(self.state.values())) if self.compiled else self._update
        self._keys: list[tuple[str, ...]] = []
        self._names: list[str] = []

    def update(self, count: int = 1) -> TensorDictBase:
        """Sample and apply `count` updates, and return each logged term for each of them."""
        at_once = max(1, FETCH_SIZE // (self._episodes * (self._steps + self.agent.context)))
        terms = [self.learn(self.sample(min(at_once, count - done))) for done in range(0, count, at_once)]
        return terms[0] if len(terms) == 1 else torch.cat(terms)

    def sample(self, count: int) -> TensorDictBase:
        """The batches and noise of `count` updates."""
        shape = count, self._episodes, self._steps
        batches = {"sac": self.buffer.sample_windows(*shape, self.agent.context)}
        if self.agent.dynamics and "dynamics" in self.buffer.loss_samplers:
            batches["dynamics"] = self.buffer.sample_windows(*shape, self.agent.context, "dynamics")
        batches["noise"] = self.agent.draw_noise(torch.Size(shape), self.generator)
        return TensorDict(batches, shape[:2])

    def learn(self, batches: TensorDictBase) -> TensorDictBase:
        """Apply one update for each batch of `sample`."""
        self._keys, columns = map(list, zip(*batches.items(True, True), strict=True))
        terms, errors = zip(*(self._step(*leaves) for leaves in zip(*columns, strict=True)), strict=True)
        if self.buffer.is_prioritised:
            self.buffer.update_priority(batches["sac", "index"].flatten(), torch.cat(errors))
        return TensorDict(dict(zip(self._names, torch.stack(terms, 1), strict=True)), [len(terms)])

    def state_dict(self) -> dict[str, Any]:
        optimiser = {name: part for name, part in self.state.items() if name not in ("weights", "targets")}
        generator = {self.generator.device.type: self.generator.get_state()}
        return {
            "networks": self.agent.weights(),
            "optimiser": optimiser,
            "generator": generator,
            "mitigations": {name: dict(part.state_dict()) for name, part in self.mitigations.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.agent.load_weights(state["networks"])
        for name, part in state["optimiser"].items():
            self.state[name].copy_(part)
        for name, mitigation in self.mitigations.items():
            mitigation.load_state_dict(state["mitigations"][name])
        # Another kind of device has another kind of generator, which goes on from its own seed.
        if (saved := state["generator"].get(self.generator.device.type)) is not None:
            self.generator.set_state(saved)

    def _update(self, *leaves: Tensor) -> tuple[Tensor, Tensor]:
        batch = TensorDict(dict(zip(self._keys, leaves, strict=True))).auto_batch_size_(1)
        for key in batch.keys(include_nested=True):
            if key == "noise" or key[-1] in ("steps", "context"):
                batch[key].auto_batch_size_(2)
        bf16 = self.precision == "bf16"
        with (
            torch.enable_grad(),
            torch.autocast(leaves[0].device.type, torch.bfloat16, bf16, cache_enabled=False),
        ):
            terms, errors = self.agent.losses(batch, self.mitigations)
            losses = [term for name, term in terms.items() if name.startswith("loss_")]
        gradients = torch.autograd.grad(losses, self._parameters, materialize_grads=True)
        with torch.no_grad():
            self._descend(torch.cat([gradient.flatten() for gradient in gradients]))
            self._names = list(terms.keys())
            return torch.stack(list(terms.values())), errors

    def _descend(self, gradient: Tensor) -> None:
        """Adam and the Polyak average, each as one pass over all parameters."""
        weights, targets, first, second, first_correction, second_correction = self.state.values()
        for moment, correction, value, beta in (
            (first, first_correction, gradient, ADAM_BETAS[0]),
            (second, second_correction, gradient * gradient, ADAM_BETAS[1]),
        ):
            moment.add_((1 - beta) * (value - moment))
            correction.add_((1 - beta) * (1 - correction))
        spread = (second / second_correction).sqrt() + ADAM_EPSILON
        weights.sub_(self._rates * first / (first_correction * spread))
        targets.add_(self._tau * (weights[: len(targets)] - targets))
