"""Optimisers, as pure functions of one vector that holds all the weights."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class Optimiser(ABC):
    """With `max_norm`, each network's gradient is first scaled down to at most that length."""

    max_norm: float | None = None

    def __init__(self, max_norm: float | None = None) -> None:
        if max_norm is not None and not max_norm > 0:
            raise ValueError(f"max_norm must be above 0, not {max_norm}")
        self.max_norm = max_norm

    @abstractmethod
    def initial_state(self, weights: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def step(
        self, state: Mapping[str, Tensor], gradient: Tensor, weights: Tensor, rates: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """What to add to `weights`, and the next state. `rates` has each weight's learning rate."""

    def clip(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradients of one network's parameters, clipped together."""
        if self.max_norm is None:
            return gradients
        norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
        return [gradient * (self.max_norm / (norm + 1e-6)).clamp(max=1) for gradient in gradients]


class Adam(Optimiser):
    """As `torch.optim.AdamW`, which is Adam while `weight_decay` is 0."""

    def __init__(
        self,
        max_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(max_norm)
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be at least 0 and below 1, not {list(betas)}")
        if not epsilon > 0:
            raise ValueError(f"epsilon must be above 0, not {epsilon}")
        if weight_decay < 0:
            raise ValueError(f"weight_decay must be at least 0, not {weight_decay}")
        self.betas, self.epsilon, self.weight_decay = betas, epsilon, weight_decay

    def initial_state(self, weights: Tensor) -> dict[str, Tensor]:
        return {
            "first_moment": torch.zeros_like(weights),
            "second_moment": torch.zeros_like(weights),
            # The bias corrections 1 - βᵗ. A power in the update would be computed for every parameter.
            "first_correction": weights.new_zeros(1),
            "second_correction": weights.new_zeros(1),
        }

    def step(
        self, state: Mapping[str, Tensor], gradient: Tensor, weights: Tensor, rates: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        new = {}
        for order, value, beta in zip(
            ("first", "second"), (gradient, gradient * gradient), self.betas, strict=True
        ):
            for name, target in ((f"{order}_moment", value), (f"{order}_correction", 1)):
                new[name] = state[name] + (1 - beta) * (target - state[name])
        spread = new["second_moment"].sqrt() * new["second_correction"].rsqrt() + self.epsilon
        change = -rates * new["first_moment"] / (new["first_correction"] * spread)
        return change - rates * self.weight_decay * weights if self.weight_decay else change, new
