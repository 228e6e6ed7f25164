"""An agent's parts, and its losses as a pure function of a batch and noise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import LossModule

from trl_crl.agents.conditioners import Conditioner, EncodedHistory
from trl_crl.agents.dynamics import Dynamics
from trl_crl.agents.scaling import Scaling
from trl_crl.agents.wiring import Role, Wiring
from trl_crl.algorithms import SAC, Algorithm
from trl_crl.hooks import Groups, Hooks, hooks_in
from trl_crl.modules import Actor, Layout, Posterior
from trl_crl.modules.encoder import real_steps


class Conditioned(NamedTuple):
    """A batch of windows, its encoders' posteriors, and its steps, scaled and embedded."""

    windows: TensorDictBase
    posteriors: Posterior | None
    steps: TensorDictBase

    @property
    def noise(self) -> TensorDictBase:
        return self.windows["noise"]


class Agent(nn.Module):
    """A conditioner, which tells the networks of the task; an algorithm; and further objectives.

    Each is given as what builds it: `conditioner(layout, wiring, scaling)`, `algorithm(layout)` and, by name,
    `objective(layout)`. With `roles`, the defaults are GRUs wired in that way, and any dynamics that they
    feed. `sizes` are further fields of `Layout`. It stays in evaluation mode outside its updates.
    """

    def __init__(
        self,
        observations: int,
        actions: int,
        *,
        roles: Sequence[Role] = (),
        scaling: Scaling | None = None,
        conditioner: Callable[[Layout, Wiring, Scaling], Conditioner] | None = None,
        algorithm: Callable[[Layout], Algorithm] = SAC,
        objectives: Mapping[str, Callable[[Layout], Hooks]] | None = None,
        **sizes: Any,
    ) -> None:
        super().__init__()
        self.scaling = scaling or Scaling()
        layout = Layout(observations, actions, action_scale=self.scaling.action, **sizes)
        self.wiring = Wiring(roles, layout.critics)
        conditioner = conditioner or (EncodedHistory if roles else Conditioner)
        self.conditioner = conditioner(layout, self.wiring, self.scaling)
        self.layout = replace(layout, embeddings=self.conditioner.widths)
        self.algorithm = algorithm(self.layout)
        modelled = self.wiring.feeding("reward") or self.wiring.feeding("transition")
        objectives = {**({"dynamics": Dynamics} if modelled else {}), **(objectives or {})}
        self.objectives: Any = nn.ModuleDict({name: make(self.layout) for name, make in objectives.items()})
        self.eval()

    @property
    def actor(self) -> Actor:
        return self.algorithm.actor

    @property
    def encoder(self) -> Any:
        """The conditioner's stack of encoders, or None."""
        return getattr(self.conditioner, "encoder", None)

    @property
    def context(self) -> int:
        """How many transitions an embedding reads."""
        return self.conditioner.context

    def parts(self) -> dict[str, Hooks]:
        """Everything in the agent that has hooks, by its path."""
        owners = {"algorithm": self.algorithm, "conditioner": self.conditioner, **self.objectives}
        # The scaling comes first, so that the others see new episodes in its latest units.
        return {"scaling": self.scaling} | {
            f"{name}.{path}".rstrip("."): part
            for name, owner in owners.items()
            for path, part in hooks_in(owner)
            if part is not self.scaling
        }

    def parameter_groups(self) -> Groups:
        """The trained parameters of each network, by name. "other" has any that are in no group."""
        own = {name: dict(objective.named_parameters()) for name, objective in self.objectives.items()}
        groups: Groups = {
            "critic": {},
            **self.conditioner.parameter_groups(),
            **self.algorithm.parameter_groups(),
            **own,
        }
        known = {
            id(part)
            for group in (*groups.values(), *self.target_groups().values())
            for part in group.values()
        }
        other: dict[str, Tensor] = {
            name: part for name, part in self.named_parameters() if id(part) not in known
        }
        return groups | ({"other": other} if other else {})

    def target_groups(self) -> Groups:
        """Under "target_" and a group's name, the Polyak averages of that group."""
        groups = self.algorithm.target_groups() | self.conditioner.target_groups()
        return {f"target_{name}": group for name, group in groups.items()}

    def weights(self) -> dict[str, Tensor]:
        """Every network's live tensors, under names that do not depend on TorchRL's internals."""
        groups = self.parameter_groups() | self.target_groups()
        named = {f"{group}.{name}": tensor for group in groups for name, tensor in groups[group].items()}
        return {name: tensor.detach() for name, tensor in (named | _buffers(self)).items()}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Buffers that `weights` lacks stay as they are."""
        optional = _buffers(self).keys() - weights.keys()
        own = {name: tensor for name, tensor in self.weights().items() if name not in optional}
        if {name: value.shape for name, value in weights.items()} != {name: own[name].shape for name in own}:
            raise ValueError("the stored weights do not fit this agent's networks")
        for name, tensor in own.items():
            tensor.copy_(weights[name])

    def observe(self, episodes: TensorDictBase) -> None:
        """Call this with each batch of training episodes [N, T], before they are stored."""
        for part in self.parts().values():
            part.before_storing(episodes)

    def draw_noise(self, shape: torch.Size, generator: torch.Generator) -> TensorDictBase:
        """All the randomness of updates on steps of `shape`."""
        draws = [part.draw_noise(shape, generator) for part in self.parts().values()]
        return TensorDict({name: noise for drawn in draws for name, noise in drawn.items()}, shape)

    def losses(
        self, batch: TensorDictBase, extras: Mapping[str, Callable[[Agent, Conditioned], Any]] | None = None
    ) -> tuple[TensorDictBase, Tensor]:
        """Scalar terms, of which those named "loss_*" are to be summed, and each episode's TD error.

        `batch` has "sac", one batch from `EpisodeBuffer.sample_windows`, and "noise", from `draw_noise`. An
        objective that has a batch under its own name uses that, and leaves each episode's "error" in it. Each
        of `extras` adds a loss on the first batch.
        """
        shared = self.condition(batch["sac"], batch["noise"])
        terms = self.algorithm(shared.steps)
        errors = shared.steps["td_error"].mean(-1)
        for name, part in self.parts().items():
            own = self.condition(batch[name], batch["noise"]) if name in batch else shared
            _add(terms, name, part.loss(self, own))
            if own is not shared:
                batch[name]["error"] = own.steps["td_error"].mean(-1)
        for name, extra in (extras or {}).items():
            _add(terms, f"mitigation_{name}", extra(self, shared))
        return TensorDict(terms), errors

    def condition(self, windows: TensorDictBase, noise: TensorDictBase) -> Conditioned:
        """Scale and embed one batch of `EpisodeBuffer.sample_windows`."""
        steps = self.scaling(windows["steps"])
        following = steps["next"]
        steps["action"] = windows["steps", "action"]  # The critics scale it, since they also get the actor's.
        steps["noise"], following["noise"] = noise["action"], noise["next_action"]
        following["reward"] = self.scaling.for_critics(following["reward"], following["terminated"])
        # A time-out is not an end: only termination stops the bootstrap.
        following["done"] = following["terminated"]
        posteriors = self.conditioner.condition(windows, steps, noise)
        return Conditioned(windows.copy().set("noise", noise), posteriors, steps)

    def at_steps(self, episodes: TensorDictBase, step: Tensor) -> Conditioned:
        """The transitions `step` [N, S] of episodes [N, T], with mean embeddings."""
        rows = torch.arange(len(step), device=step.device).unsqueeze(-1)
        length = real_steps(episodes).sum(-1)
        times = self.conditioner.times(step).minimum(length.unsqueeze(-1) - 1)
        windows = {
            "steps": episodes[rows, step].set("step", step),
            "context": episodes[rows, times],
            "length": length,
        }
        no_noise = self.draw_noise(step.shape, torch.Generator(step.device)).zero_()
        return self.condition(TensorDict(windows, [len(step)]), no_noise)

    def posterior(self, episodes: TensorDictBase) -> Posterior:
        """That of each encoder [B, G, E], once it has read the context of episodes [B, T]."""
        first = episodes[:, : self.context]
        length = real_steps(first).sum(1, keepdim=True)
        posteriors = self.conditioner.posteriors(first)  # type: ignore[operator]
        return posteriors.after(length).map(lambda moment: moment[:, 0])

    def embed(self, episodes: TensorDictBase) -> Tensor:
        """The mean of that posterior, as the actor sees it."""
        return self.wiring.route(self.posterior(episodes).mean, "actor")


def _add(terms: dict[str, Tensor], name: str, loss: Tensor | Mapping[str, Tensor] | None) -> None:
    named = {} if loss is None else {"loss": loss} if isinstance(loss, Tensor) else loss
    for key, term in named.items():
        key = f"loss_{name}" if key == "loss" else key
        if key in terms or term.numel() != 1:
            fault = (
                "another part has a term of that name" if key in terms else f"its shape is {list(term.shape)}"
            )
            raise ValueError(f"{key} of {name} must be a number of its own, but {fault}")
        terms[key] = term.reshape(())


def _buffers(module: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    """The persistent buffers. Those of TorchRL's losses only repeat the settings."""
    if isinstance(module, LossModule):
        return {}
    own = dict(module.named_buffers(recurse=False))
    found = {prefix + name: own[name] for name in own.keys() - module._non_persistent_buffers_set}
    for name, child in module.named_children():
        found |= _buffers(child, f"{prefix}{name}.")
    return dict(sorted(found.items()))
