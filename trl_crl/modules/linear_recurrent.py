"""A recurrence whose gates ignore its state, so that all steps can be computed at once."""

import math

import torch
from torch import Tensor, nn

from trl_crl.modules.encoder import Encoder


class LinearRecurrentEncoder(Encoder):
    """hₜ = kₜ hₜ₋₁ + (1 − kₜ) cₜ, where an MLP of the transition gives the gate k and the candidate c.

    This is minGRU (Feng et al., 2024). Training takes log₂ K passes over the sequence, in place of K steps.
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
        keep, state = self._terms(*transitions)
        # Each pass doubles the number of steps that every entry accounts for.
        for span in (2**power for power in range((len(state) - 1).bit_length())):
            state = torch.cat([state[:span], state[span:] + keep[span:] * state[:-span]])
            keep = torch.cat([keep[:span], keep[span:] * keep[:-span]])
        return state

    def _terms(self, *transition: Tensor) -> tuple[Tensor, Tensor]:
        gate, candidate = self.gates(self.features(*transition)).to(self.keep_bias.dtype).chunk(2, -1)
        keep = torch.sigmoid(gate + self.keep_bias)
        return keep, (1 - keep) * candidate
