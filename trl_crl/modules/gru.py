"""The paper's encoder, as a stack of independent GRUs: one step, and whole sequences of that same step.

Shapes use T steps, G GRUs, B sequences and H units. Gates are ordered as in `torch.nn.GRU`.
"""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from trl_crl.compiler import scan
from trl_crl.modules.encoder import ALL, Encoder, Posterior, StackedLinear


class GRUEncoder(Encoder):
    """`copies` independent encoders: a GRU over transitions, an MLP, then mean and log-deviation layers.

    The state is [B, G, H]. The copies share each product, and the sequence compiles to one loop.
    """

    stacks = True

    def make_layers(self) -> None:
        copies, hidden, bound = self.copies, self.hidden, self.hidden**-0.5
        self.project = StackedLinear(copies, self.inputs, 3 * hidden, bound)
        self.recurrent_weight = nn.Parameter(torch.empty(copies, hidden, 3 * hidden).uniform_(-bound, bound))
        self.recurrent_bias = nn.Parameter(torch.empty(copies, 1, hidden).uniform_(-bound, bound))

    def initial_state(self, count: int) -> Tensor:
        return self.recurrent_bias.new_zeros(count, self.copies, self.hidden)

    def step(self, state: Tensor, *transition: Tensor) -> Tensor:
        projected = self.project(self.features(*transition).expand(self.copies, -1, -1))
        hidden = gru_step(state.transpose(0, 1), projected, self.recurrent_weight, self.recurrent_bias)[0]
        return hidden.transpose(0, 1)

    def posteriors(self, episodes: TensorDictBase, copies: slice = ALL) -> Posterior:
        if type(self).step is not GRUEncoder.step or type(self).initial_state is not GRUEncoder.initial_state:
            return super().posteriors(episodes, copies)  # The quick loop knows only the plain GRU.
        weight, bias = self.recurrent_weight[copies], self.recurrent_bias[copies]
        features = self.features(*(episodes[key] for key in self.in_keys))[:, : self.context].transpose(0, 1)
        projected = self.project(features.flatten(0, 1).expand(len(weight), -1, -1), copies)
        states = gru_sequence(projected.unflatten(1, features.shape[:2]).transpose(0, 1), weight, bias)
        states = torch.cat([torch.zeros_like(states[:1]), states])
        return self.read(states.transpose(1, 2), copies).map(lambda moment: moment.transpose(0, 1))


def gru_step(hidden: Tensor, projected: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    """The next state [G, B, H], then the gates that produced it.

    `projected` [G, B, 3H] is the input after its own linear layer. `weight` [G, H, 3H] is the recurrent
    one, and `bias` [G, 1, H] the only recurrent bias that cannot be folded into the input's.
    """
    input_reset, input_keep, input_candidate = projected.chunk(3, -1)
    state_reset, state_keep, state_candidate = torch.bmm(hidden, weight).chunk(3, -1)
    reset = torch.sigmoid(input_reset + state_reset)
    keep = torch.sigmoid(input_keep + state_keep)
    recalled = reset * (state_candidate + bias)
    candidate = torch.tanh(input_candidate + recalled)
    return candidate + keep * (hidden - candidate), reset, keep, recalled, candidate


def gru_sequence(projected: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The state [T, G, B, H] after each step of `projected` [T, G, B, 3H], starting from zero."""
    # The recurrence compounds rounding errors, so it stays out of bf16.
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        projected = projected.to(weight.dtype)
        if torch.is_grad_enabled() and (projected.requires_grad or weight.requires_grad):
            return _Backpropagation.apply(projected, weight, bias)
        return _unroll(projected, weight, bias, outputs=1)[0]


def _unroll(projected: Tensor, weight: Tensor, bias: Tensor, outputs: int) -> list[Tensor]:
    def step(*arguments: Tensor) -> list[Tensor]:
        hidden, *gates = gru_step(*arguments)
        return [hidden.clone(), hidden, *gates][: 1 + outputs]

    start = projected.new_zeros(*projected.shape[1:-1], weight.shape[1])
    return scan(step, start, [projected], [weight, bias])


def _step_back(later: Tensor, direct: Tensor, slopes: Tensor, keep: Tensor, turned: Tensor) -> list[Tensor]:
    total = later + direct
    through_gates = torch.bmm((total.unsqueeze(-2) * slopes).flatten(-2), turned)
    return [total * keep + through_gates, total]


class _Backpropagation(torch.autograd.Function):
    """Only the state's gradient is sequential: each weight's is one product over all steps."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        hidden, *gates = _unroll(projected, weight, bias, outputs=5)
        ctx.save_for_backward(weight, hidden, *gates)
        return hidden

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, direct: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, hidden, reset, keep, recalled, candidate = ctx.saved_tensors
        previous = torch.cat([torch.zeros_like(hidden[:1]), hidden[:-1]])
        # The slope of each new state in the inputs of its three gates.
        by_candidate = (1 - keep) * (1 - candidate * candidate)
        by_reset = by_candidate * recalled * (1 - reset)
        by_keep = (previous - candidate) * keep * (1 - keep)
        slopes = torch.stack([by_reset, by_keep, by_candidate * reset], -2)

        backwards = [tensor.flip(0).contiguous() for tensor in (direct, slopes, keep)]
        total = scan(_step_back, torch.zeros_like(hidden[0]), backwards, [weight.mT.contiguous()])[0].flip(0)

        recurrent = total.unsqueeze(-2) * slopes
        return (
            torch.cat([total * by_reset, total * by_keep, total * by_candidate], -1),
            torch.einsum("tgbi,tgbo->gio", previous, recurrent.flatten(-2)),
            recurrent[..., 2, :].sum((0, 2)).unsqueeze(1),
        )
