"""What an agent's networks are told of the task: nothing, the task itself, or an encoding of the episode."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, get_args

import torch
from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.agents.readers import FirstSteps, LastSteps, Reader, SideBySide
from trl_crl.agents.scaling import Scaling
from trl_crl.agents.scouting import scouting_actions
from trl_crl.agents.standardiser import Standardised, Standardiser
from trl_crl.agents.wiring import Wiring
from trl_crl.hooks import Groups, Hooks
from trl_crl.modules import Encoder, GRUEncoder, Layout, Posterior
from trl_crl.modules.check import check_encoder
from trl_crl.modules.layout import Network
from trl_crl.modules.state import State


class Conditioner(Hooks):
    """Tells the networks nothing. A subclass writes embeddings in `condition`, and gives the same in `embed`.

    `widths` has the size of each network's embedding. `context` is the number of transitions that one reads
    in training. If it `remembers`, the policy carries a state. `in_keys` are further entries of the env that
    `embed` gets.
    """

    in_keys: tuple[str, ...] = ()
    context = noise_size = 0

    def __init__(self, layout: Layout, wiring: Wiring, scaling: Scaling) -> None:
        super().__init__()
        self.wiring, self.scaling = wiring, scaling
        self.widths: dict[Network, int] = {}

    @property
    def remembers(self) -> bool:
        return self.context > 0

    def times(self, step: Tensor) -> Tensor:
        """Which transitions [..., C] of an episode `condition` needs, for its steps `step` [..., S]."""
        return torch.arange(self.context, device=step.device)

    def condition(
        self, windows: TensorDictBase, steps: TensorDictBase, noise: TensorDictBase
    ) -> Posterior | None:
        """Give `steps` an "embedding" and a "critic_embedding", at the root and under "next"."""
        return None

    def initial_state(self, count: int) -> State:
        return ()

    def step(self, state: Any, *transition: Tensor) -> State:
        """The state after one more scaled transition."""
        return state

    def embed(self, state: Any, noise: Tensor, *entries: Tensor) -> Tensor | None:
        """The actor's embedding. `noise` [N, `noise_size`] is standard normal, or zero unless exploring."""
        return None

    def change_action(self, action: Tensor, step_count: Tensor) -> Tensor:
        """The action to take in place of the actor's, for a conditioner with a state that probes the task."""
        return action

    def parameter_groups(self) -> Groups:
        return {"encoder": {}}

    def target_groups(self) -> Groups:
        return {"encoder": {}}


class GivenTask(Conditioner):
    """The oracle's: every network reads the env's "task", of `task_size` entries."""

    in_keys = ("task",)

    def __init__(self, layout: Layout, wiring: Wiring, scaling: Scaling, task_size: int) -> None:
        super().__init__(layout, wiring, scaling)
        if wiring.copies:
            raise ValueError("encoders do not go with sees_task")
        self.widths = {"actor": task_size, "critic": task_size}

    def condition(self, windows: TensorDictBase, steps: TensorDictBase, noise: TensorDictBase) -> None:
        task = steps["task"] / self.scaling.task
        for part in (steps, steps["next"]):
            part["embedding"], part["critic_embedding"] = task, torch.stack([task] * self.wiring.critics, -2)

    def embed(self, state: Any, noise: Tensor, *entries: Tensor) -> Tensor:
        return entries[0].to(noise.dtype) / self.scaling.task


class EncodedHistory(Conditioner):
    """Encoders read the episode so far: its first transitions or, with `sliding`, its latest.

    `make_encoder(observations=, actions=, copies=)` builds them. With `sample_embedding`, the networks get
    samples from a variational encoder, not its mean. Every episode opens with `scout_steps` fixed actions, in
    training and in evaluation. With `standardise`, they read through a `Standardiser` with that floor.
    """

    scouting: Tensor

    def __init__(
        self,
        layout: Layout,
        wiring: Wiring,
        scaling: Scaling,
        make_encoder: Callable[..., Encoder] = GRUEncoder,
        sliding: bool = False,
        sample_embedding: bool = True,
        scout_steps: int = 0,
        standardise: float | None = None,
    ) -> None:
        super().__init__(layout, wiring, scaling)
        if not wiring.feeding("actor") or not wiring.feeding("critic"):
            raise ValueError("encoders must feed both the actor and the critics")
        sizes, copies = {"observations": layout.observations, "actions": layout.actions}, len(wiring.copies)
        first = make_encoder(**sizes, copies=copies)
        check_encoder(first, **sizes)
        others = [make_encoder(**sizes, copies=1) for _ in range(copies - first.copies)]
        self.encoder: Any = SideBySide([first, *others]) if others else first
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False) if wiring.tracked else None
        self.context, self.scout_steps = first.context, scout_steps
        taps = scouting_actions(scout_steps, layout.actions, layout.action_scale)
        self.register_buffer("scouting", taps.sign().abs() if layout.discrete else taps, persistent=False)
        self.standardiser = Standardiser(self.context, **sizes, floor=standardise) if standardise else None
        self.widths = {name: len(wiring.feeding(name)) * first.embedding for name in get_args(Network)}
        self.noise_size = copies * first.embedding * (first.variational and sample_embedding)

        def wrapped(reader: Reader) -> FirstSteps:
            reader = Standardised(reader, self.standardiser) if self.standardiser else reader
            widths = layout.observations, layout.actions, 1, layout.observations
            return LastSteps(reader, self.context, widths) if sliding else FirstSteps(reader, self.context)

        self.reader = wrapped(self.encoder)
        self._lagging = None if self.target_encoder is None else wrapped(self.target_encoder)

    def times(self, step: Tensor) -> Tensor:
        return self.reader.times(step)

    def condition(self, windows: TensorDictBase, steps: TensorDictBase, noise: TensorDictBase) -> Posterior:
        context, step, tracked = self.scaling(windows["context"]), steps["step"], self.wiring.tracked
        posteriors = self.reader.encode(context, step)
        unit = noise["embedding"] if self.noise_size else None
        now, later = (posteriors.after(step + shift).sample(unit) for shift in (0, 1))
        for_target = later
        if self._lagging:
            lagging = self._lagging.encode(context, step, slice(tracked)).after(step + 1)
            own = lagging.sample(None if unit is None else unit[..., :tracked, :])
            for_target = torch.cat([own, later[..., tracked:, :]], -2)
        self.wiring.write(steps, now, now)
        self.wiring.write(steps["next"], later, for_target)
        return posteriors

    def posteriors(self, episodes: TensorDictBase) -> Posterior:
        """The posteriors [B, K + 1, G, E] after 0, 1, ..., K transitions of episodes [B, T] in raw units."""
        return self.reader.reader.posteriors(self.scaling(episodes))

    def initial_state(self, count: int) -> State:
        return self.reader.initial_state(count)

    def step(self, state: Any, *transition: Tensor) -> State:
        return self.reader.step(state, *transition)

    def embed(self, state: Any, noise: Tensor, *entries: Tensor) -> Tensor:
        unit = noise.unflatten(-1, (self.encoder.copies, -1)) if self.noise_size else None
        return self.wiring.route(self.reader.read(state).sample(unit), "actor")

    def change_action(self, action: Tensor, step_count: Tensor) -> Tensor:
        if not (steps := self.scout_steps):
            return action
        return torch.where(step_count < steps, self.scouting[step_count[:, 0].clamp(max=steps - 1)], action)

    def draw_noise(self, shape: torch.Size, generator: torch.Generator) -> Mapping[str, Tensor]:
        if not self.encoder.variational:
            return {}
        size = (*shape, self.encoder.copies, self.encoder.embedding)
        return {"embedding": torch.randn(size, generator=generator, device=generator.device)}

    def before_storing(self, episodes: TensorDictBase) -> None:
        if self.standardiser:
            self.standardiser.observe(self.scaling(episodes))

    def parameter_groups(self) -> Groups:
        return {"encoder": dict(self.encoder.named_parameters())}

    def target_groups(self) -> Groups:
        return {"encoder": dict(self.target_encoder.named_parameters()) if self.target_encoder else {}}
