"""Exploration beyond the policy's own noise."""

import torch
from tensordict import TensorDictBase
from torch.nn.functional import one_hot


class Exploration:
    """May replace the actions of training episodes. This base class leaves them alone."""

    def begin(self, num_envs: int, actions: int, generator: torch.Generator) -> None:
        """Called before each batch of episodes. Draw all randomness here, so that runs resume exactly."""

    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict


class Openings(Exploration):
    """A `share` of episodes open with 1 to `max_steps` steps of one random action within ±`amplitude`.

    They begin at step `after`, so that they can leave an agent's scouting alone.
    With `discrete`, the action is any of the choices.
    """

    def __init__(
        self,
        share: float = 0.2,
        max_steps: int = 11,
        amplitude: float = 1.0,
        after: int = 0,
        discrete: bool = False,
    ) -> None:
        for name, value in (("share", share), ("amplitude", amplitude)):
            if not 0 <= value <= 1:
                raise ValueError(f"{name} must be between 0 and 1, not {value}")
        if max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, not {max_steps}")
        self.share, self.max_steps, self.amplitude, self.after = share, max_steps, amplitude, after
        self.discrete = discrete

    def begin(self, num_envs: int, actions: int, generator: torch.Generator) -> None:
        draws = torch.rand(num_envs, 2 + actions, generator=generator, device=generator.device)
        chance, length, direction = draws.split([1, 1, actions], -1)
        self._steps = (1 + length * self.max_steps).long() * (chance < self.share)
        choice = one_hot(direction.argmax(-1), actions).to(direction)
        self._action = choice if self.discrete else (2 * direction - 1) * self.amplitude

    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        step = tensordict.get("step_count") - self.after
        opening = (step >= 0) & (step < self._steps)
        return tensordict.set("action", torch.where(opening, self._action, tensordict.get("action")))
