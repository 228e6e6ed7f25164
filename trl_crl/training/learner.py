"""One update (losses, gradients, the optimiser, targets) as a single function, compiled or not."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from trl_crl.agents import Agent, Hooks
from trl_crl.compiler import Compiled, can_compile, mapped
from trl_crl.errors import RunError
from trl_crl.hooks import Groups, gradients_of, overrides
from trl_crl.mitigations import Mitigation
from trl_crl.replay import EpisodeBuffer
from trl_crl.training.attributes import Attributes
from trl_crl.training.optimiser import Adam, Optimiser
from trl_crl.training.weights import FlatWeights

# Sampled transitions fetched at once: enough to hide the cost of a fetch, few enough to stay in cache.
FETCH_SIZE = 32_768
log = logging.getLogger(__name__)


class Proposal(NamedTuple):
    """What one update would do. `errors` has each episode's, for every batch that a sampler drew."""

    change: Tensor
    optimiser_state: dict[str, Tensor]
    terms: Tensor
    errors: list[Tensor]


def restore_agent(agent: Agent, state: Mapping[str, Any], device: torch.device) -> None:
    """Give `agent` its share of a `Learner.state_dict`, without what only further training would need."""
    Attributes({"agent": agent}).load_state_dict(state["attributes"], device, strict=False)
    agent.load_weights(state["networks"])


class Learner:
    """Trains `agent` and the parameters of its `mitigations` from `buffer`. Move them to their device first.

    `lr` is one rate, or one for each parameter group, where a group without one takes the actor's.
    A batch has `batch_size` transitions: `steps_per_sample` from each episode if the agent is recurrent.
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
        optimiser: Optimiser | None = None,
        compile: bool = True,
        precision: Literal["fp32", "bf16"] = "fp32",
        mitigations: Mapping[str, Mitigation] | None = None,
    ) -> None:
        self.agent, self.buffer, self.generator, self.precision = agent, buffer, generator, precision
        self.optimiser, self.mitigations = optimiser or Adam(), dict(mitigations or {})
        self._steps = steps_per_sample if agent.context else 1
        if batch_size % self._steps:
            raise ValueError(
                f"batch_size must be a multiple of steps_per_sample {self._steps}, not {batch_size}"
            )
        self._episodes = batch_size // self._steps
        self._added = {f"mitigation.{name}": part for name, part in self.mitigations.items()}
        self.parts: dict[str, Hooks] = {**agent.parts(), **self._added}
        self._attributes = Attributes({"agent": agent, **self._added, "optimiser": self.optimiser})
        # A module that a mitigation has put in evaluation mode, such as a teacher, stays in it.
        own = [module for part in self.mitigations.values() for module in part.modules() if module.training]
        self._trained = [*agent.modules(), *own]
        self._set_training(False)

        groups, targets = self._groups(), agent.target_groups()
        self._weights, self._targets = FlatWeights(groups), FlatWeights(targets)
        # Each target, beside the parameter that it follows.
        self._followed = [
            groups[group.removeprefix("target_")][name]
            for group in self._targets.groups
            for name in self._targets.groups[group]
        ]
        weights = self._weights.vector
        self._optimiser_state = self.optimiser.initial_state(weights)
        self.state = {"weights": weights, "targets": self._targets.vector, **self._optimiser_state}
        # Tensors, not numbers, so that other values share the compiled code.
        self._rates, self._tau = torch.empty_like(weights), weights.new_tensor([tau])
        for group, rates in self._weights.split(self._rates).items():
            for rate in rates.values():
                rate.fill_(lr.get(group, lr["actor"]) if isinstance(lr, Mapping) else lr)
        self._full_rates = self._rates.clone()

        self.compiled = compile and can_compile()
        self._step: Any = None
        self._holding: list[Any] = []
        self._told: set[str] = set()
        self._shapes: dict[str | tuple[str, ...], torch.Size] = {}
        self._keys: list[tuple[str, ...]] = []
        self._names: list[str] = []

    def update(self, count: int = 1) -> TensorDictBase:
        """Sample and apply `count` updates, and return each logged term for each of them."""
        read = self.agent.conditioner.times(torch.zeros(self._steps, dtype=torch.int64)).numel()
        at_once = max(1, FETCH_SIZE // (self._episodes * (self._steps + read)))
        terms = [self.learn(self.sample(min(at_once, count - done))) for done in range(0, count, at_once)]
        return terms[0] if len(terms) == 1 else torch.cat(terms)

    def sample(self, count: int) -> TensorDictBase:
        """The batches and noise of `count` updates."""
        shape, agent = torch.Size([count, self._episodes, self._steps]), self.agent
        context = agent.conditioner.times if agent.context else 0
        batches = {
            name: self.buffer.sample_windows(count, self._episodes, self._steps, context, loss)
            for name, loss in self._samplers().items()
        }
        draws = [part.draw_noise(shape, self.generator) for part in self.parts.values()]
        noise = {name: values for drawn in draws for name, values in drawn.items()}
        if len(noise) < sum(map(len, draws)):
            raise RunError(f"Two parts draw noise under one name, among {', '.join(noise)}.")
        return TensorDict(batches | {"noise": TensorDict(noise, shape)}, shape[:2])

    def learn(self, batches: TensorDictBase) -> TensorDictBase:
        """Apply one update for each batch of `sample`."""
        self._keys, columns = map(list, zip(*batches.items(True, True), strict=True))
        self._prepare(batches, columns)
        terms, *errors = self._step(*columns)
        if self.buffer.is_prioritised:
            for (name, loss), own in zip(self._samplers().items(), errors, strict=True):
                self.buffer.prioritise(batches[name, "index"].flatten(), own.flatten(), loss)
        return TensorDict(dict(zip(self._names, terms.T.contiguous(), strict=True)), [len(terms)])

    def scale_rates(self, share: float) -> None:
        """From now on, learn at this share of `lr`."""
        torch.mul(self._full_rates, share, out=self._rates)

    def non_finite(self, terms: TensorDictBase) -> list[str]:
        """Which of the `terms` of some updates first stopped being finite; or else, if the weights did."""
        # Whatever fails first soon takes the other terms with it.
        onsets = {
            name: int((~term.isfinite()).byte().argmax())
            for name, term in terms.items()
            if not term.isfinite().all()
        }
        if onsets:
            return [name for name, onset in onsets.items() if onset == min(onsets.values())]
        return [] if all(part.isfinite().all() for part in self.state.values()) else ["the gradient"]

    def state_dict(self) -> dict[str, Any]:
        return {
            "networks": self.agent.weights(),
            "optimiser": self._optimiser_state,
            "generator": {self.generator.device.type: self.generator.get_state()},
            "mitigations": {name: dict(part.state_dict()) for name, part in self.mitigations.items()},
            "attributes": self._attributes.state_dict(),
            "frozen": [not parameter.requires_grad for parameter in self._weights.parameters],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # First, since a buffer may have been replaced by one of another shape.
        self._attributes.load_state_dict(state["attributes"], self._rates.device)
        self.agent.load_weights(state["networks"])
        for name, part in state["optimiser"].items():
            # Format 1 did not train the parameters of mitigations, which come last. They stay frozen.
            self.state[name].view(-1)[: part.numel()].copy_(part.flatten())
        for name, mitigation in self.mitigations.items():
            mitigation.load_state_dict(state["mitigations"][name])
        for place, parameter in enumerate(self._weights.parameters):
            parameter.requires_grad_(state["frozen"][place : place + 1] == [False])
        # Another kind of device has another kind of generator, which goes on from its own seed.
        if (saved := state["generator"].get(self.generator.device.type)) is not None:
            self.generator.set_state(saved)

    def _groups(self) -> Groups:
        targets = {id(part) for group in self.agent.target_groups().values() for part in group.values()}
        added: Groups = {
            name: {key: part for key, part in own.named_parameters() if id(part) not in targets}
            for name, own in self._added.items()
        }
        return self.agent.parameter_groups() | added

    def _samplers(self) -> dict[str, str | None]:
        """The name of each batch of an update, and of the sampler that draws it."""
        return {"sac": None} | {
            name: name for name in self.buffer.loss_samplers if name in self.agent.objectives
        }

    def _prepare(self, batches: TensorDictBase, columns: Sequence[Tensor]) -> None:
        """Build the update, and again if a part has since changed something that it takes for fixed."""
        self._weights.gather()
        self._targets.gather()
        holding, changed = self._weights.holds(), self._attributes.changed() if self._attributes else []
        if self._attributes:
            known = set(map(id, self._weights.parameters))
            for group, members in self._groups().items():
                if new := [
                    name for name, part in members.items() if part.requires_grad and id(part) not in known
                ]:
                    raise RunError(
                        f"{group}.{new[0]} was made after training began, and would never be trained. "
                        "Make parameters in the constructor, and later change them in place."
                    )
        if self._step is not None and holding == self._holding and not changed:
            return
        for key in set(changed) - self._told if self.compiled else ():
            log.info(
                "%s has a new value, so the update is built again. Change buffers in place to avoid it.",
                key,
            )
        self._holding, self._told = holding, self._told | set(changed)
        nested = batches.items(include_nested=True)
        self._shapes = {key: part.shape[1:] for key, part in nested if isinstance(part, TensorDictBase)}
        if self._attributes:
            first = [column[0] for column in columns]
            self._attributes.rehearse(lambda: self._rehearsed(first), list(self.state.values()))
        self._step = Compiled(self._update).map if self.compiled else lambda *all: mapped(self._update, all)

    def _rehearsed(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        proposal = self._propose(leaves)
        return [proposal.change, proposal.terms]

    def _update(self, *leaves: Tensor) -> list[Tensor]:
        proposal = self._propose(leaves)
        with torch.no_grad():
            for name, part in proposal.optimiser_state.items():
                self.state[name].copy_(part)
            self._weights.vector.add_(proposal.change)
            if self._followed:
                targets = self._targets.vector
                targets.add_(self._tau * (self._weights.select(self._followed) - targets))
        return [proposal.terms, *proposal.errors]

    def _propose(self, leaves: Sequence[Tensor]) -> Proposal:
        batch = TensorDict(dict(zip(self._keys, leaves, strict=True))).auto_batch_size_(1)
        for key, shape in self._shapes.items():
            batch[key].auto_batch_size_(len(shape))
        bf16 = self.precision == "bf16"
        self._set_training(True)
        try:
            with (
                torch.enable_grad(),
                torch.autocast(leaves[0].device.type, torch.bfloat16, bf16, cache_enabled=False),
            ):
                terms, errors = self.agent.losses(batch, self.mitigations)
        finally:
            self._set_training(False)
        gradients = self._gradients([term for name, term in terms.items() if name.startswith("loss_")])
        with torch.no_grad():
            gradient = torch.cat([part.flatten() for part in gradients])
            change, state = self.optimiser.step(
                self._optimiser_state, gradient, self._weights.vector, self._rates
            )
            self._names = list(terms.keys())
            others = [batch[name, "error"] for name in list(self._samplers())[1:]]
            logged = torch.stack([term.to(gradient.dtype) for term in terms.values()])
            return Proposal(self._changed(change, gradients), state, logged, [errors, *others])

    def _gradients(self, losses: Sequence[Tensor]) -> list[Tensor]:
        found = iter(gradients_of(losses, self._weights.parameters))
        by_network = [[next(found) for _ in group] for group in self._weights.groups.values()]
        return [gradient for network in by_network for gradient in self.optimiser.clip(network)]

    def _changed(self, change: Tensor, gradients: Sequence[Tensor]) -> Tensor:
        """The optimiser's step, after each part has had its say."""
        if any(self._holding):
            # Momentum would go on moving a weight whose gradient has been masked.
            pairs = zip(gradients, self._holding, strict=True)
            change = change * torch.cat(
                [((gradient != 0) | (not held)).flatten() for gradient, held in pairs]
            )
        if changers := [part for part in self.parts.values() if overrides(part, "change_step")]:
            steps = self._weights.split(change)
            for part in changers:
                part.change_step(self.agent, steps)
            change = self._weights.join(steps)
        return change

    def _set_training(self, training: bool) -> None:
        for module in self._trained:
            module.training = training
