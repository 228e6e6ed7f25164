"""A recurrence whose gates ignore its state, so that all steps can be computed at once."""

import math

import torch
from torch import Tensor, nn

from trl_crl.modules.encoder import Encoder


class LinearRecurrentEncoder(Encoder):
    """hₜ = kₜ hₜ₋₁ + (1 − kₜ) cₜ, where an MLP of the transition gives the gate k and the candidate c.

    This is minGRU (Feng et al., 2024). Training takes 2 log₂ K ever shorter passes, in place of K steps.
    """

    def make_layers(self) -> None:
        hidden = self.hidden
        self.gates = nn.Sequential(nn.Linear(self.inputs, hidden), nn.ReLU(), nn.Linear(hidden, 2 * hidden))
        # The units start with memories from 2 steps up to the whole context.
        self.keep_bias = nn.Parameter(torch.linspace(0, math.log(self.context), hidden))

    def initial_state(self, count: int) -> Tensor:
        return self.keep_bias.new_zeros(count, self.hidden)

    def step(self, state: Tensor, *transition: Tensor) -> Tensor:
        keep, fresh = self._terms(*transition)
        return keep * state + fresh

    def unroll(self, *transitions: Tensor) -> Tensor:
        return _states(*self._terms(*transitions))

    def _terms(self, *transition: Tensor) -> tuple[Tensor, Tensor]:
        gate, candidate = self.gates(self.features(*transition)).to(self.keep_bias.dtype).chunk(2, -1)
        keep = torch.sigmoid(gate + self.keep_bias)
        return keep, (1 - keep) * candidate


def _states(keep: Tensor, fresh: Tensor) -> Tensor:
    """Each state [T, ...]. Pairs of steps make a recurrence half as long, which gives every other one."""
    if (steps := len(fresh)) == 1:
        return fresh
    if steps % 2:
        keep, fresh = (torch.cat([part, part[-1:]]) for part in (keep, fresh))
    (keep_first, keep_second), (first, second) = (
        part.unflatten(0, (-1, 2)).unbind(1) for part in (keep, fresh)
    )
    later = _states(keep_first * keep_second, second + keep_second * first)
    earlier = first + keep_first * torch.cat([torch.zeros_like(later[:1]), later[:-1]])
    return torch.stack([earlier, later], 1).flatten(0, 1)[:steps]
