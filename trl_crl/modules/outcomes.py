"""What each era expects a step to bring, and how sure it is."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, linear, pad
from torch.nn.utils import parameters_to_vector

HIDDEN, FEATURES = 64, 32
# Degrees of freedom of the errors. With few, one odd step cannot rule an era out.
FREEDOM = 4
# The doubt at which a step counts for about a third as one that an era knows.
FAMILIAR = 0.25
# A squared error below this share of an output's variance may be only a poor fit.
TOLERANCE = 0.015
# The noise is at least this share of the variance, and a fit's own error this share of the noise.
LEAST_NOISE, LEAST_ERROR = 0.003, 0.7
# The share of an output's variance by which an era is expected to differ from the shared prediction.
PRIOR = 0.2
# Steps of each era on which the others are checked.
CHECKED = 128
TINY = 1e-12


class Fit(NamedTuple):
    """`excess[i, j]` [O] is era j's extra error on era i's steps, and `difference` [O] its usual size."""

    excess: Tensor
    difference: Tensor


class OutcomeModel(nn.Module):
    """For each era, a Bayesian linear regression of outputs on features that all eras share.

    `loss` trains the features. `fit` freezes a copy of them, on which the other methods work. An era's doubt
    grows where it has never been, so it is neither credited nor blamed for what happens there. `relevance`,
    which the owner sets, is each output's weight as evidence.
    """

    frozen: Tensor
    whitening: Tensor
    centre: Tensor
    variance: Tensor
    noise: Tensor
    ridge: Tensor
    relevance: Tensor
    sums: Tensor
    posteriors: Tensor

    def __init__(self, inputs: int, outputs: int, eras: int, code_size: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, FEATURES - 1)])
        self.heads = nn.Linear(FEATURES, outputs * (code_size + 1), bias=False)
        self.register_buffer("frozen", parameters_to_vector(self.layers.parameters()).detach())
        self.register_buffer("whitening", torch.eye(FEATURES))
        self.register_buffer("ridge", torch.tensor(1.0))
        for name in ("centre", "variance", "noise", "relevance"):
            self.register_buffer(name, torch.zeros(outputs))
        # Each era's features, times themselves and its outputs; and a root of its covariance, and its mean.
        self.register_buffer("sums", torch.zeros(eras, FEATURES, FEATURES + outputs, dtype=torch.float64))
        self.register_buffer("posteriors", torch.zeros(FEATURES, eras, FEATURES + outputs))

    def loss(self, inputs: Tensor, outputs: Tensor, code: Tensor) -> Tensor:
        """Of a prediction that is linear in the features, with weights that are linear in the era's code."""
        guess = self._guess(_features(inputs, list(self.layers.parameters())), code)
        wanted = (outputs - self.centre) * self.variance.rsqrt().where(self.variance > 0, 0)
        return huber_loss(guess.to(wanted.dtype), wanted)

    def evidence(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """Each era's log-likelihood [N, E] of the outputs in which eras differ, up to a constant."""
        errors, doubt = self._judge(self._frozen_features(inputs), outputs - self.centre)
        surprise = (1 + errors / ((1 + doubt.unsqueeze(-1)) * (FREEDOM * self.noise + TINY))).log()
        fits = (FREEDOM + 1) * (surprise * self.relevance).sum(-1)
        return -0.5 * (fits + (1 + doubt).log() * self.relevance.sum())

    def fit(self, eras: Tensor, codes: Tensor, inputs: Tensor, outputs: Tensor, counts: Tensor) -> Fit:
        """Start afresh from samples [E, M, size] of `eras`, which stand for `counts` steps of each."""
        self.frozen.copy_(parameters_to_vector(self.layers.parameters()))
        unexplained = (self.noise + TINY) / (self.variance + TINY)
        self.ridge.copy_(FEATURES / PRIOR * (unexplained.log() @ (10 * self.relevance).softmax(0)).exp())
        raw = _features(inputs, list(self.layers.parameters()))
        moments = (raw.mT @ raw).double().mean(0) / raw.shape[1]
        # Whitened, the prior is the same whichever mixtures of the features were learned.
        self.whitening.copy_(_inverse_root(moments, 1e-3 * moments.diag().mean()))
        weights = counts.to(outputs) / counts.sum()
        self.centre.copy_(weights @ outputs.mean(1))
        features, outputs = raw @ self.whitening, outputs - self.centre
        self.variance.copy_(_typical(outputs.square().mean(1), weights))
        shares = (counts / inputs.shape[1]).clamp(max=1)
        # The shared guess is linear in the features too, so it is a prior's mean, which counts as data.
        guessed = self._guess(self.whitening.inverse(), codes.unsqueeze(1)) * self.variance.sqrt()
        prior = pad(self.ridge * guessed, (FEATURES, 0))
        self.sums.zero_()[eras] = _sums(features, outputs) * shares.view(-1, 1, 1) + prior
        self.posteriors.zero_()[:, eras] = (solved := self._solved(self.sums[eras])).transpose(0, 1)
        own_errors = (features @ solved[..., FEATURES:] - outputs).square()
        self.noise.copy_(_typical(own_errors.mean(1), weights) + LEAST_NOISE * self.variance)

        some = torch.randperm(inputs.shape[1], device=inputs.device)[:CHECKED]
        excess, known = self._excess(eras, *(part[:, some] for part in (features, outputs, own_errors)))
        # An output tells tasks apart if eras that have been in the same places saw it differ there.
        pairs = (known * weights * weights.unsqueeze(-1)).fill_diagonal_(0)
        return Fit(excess, (pairs.unsqueeze(-1) * excess).sum((0, 1)) / (pairs.sum() + TINY))

    def add(self, era: int, inputs: Tensor, outputs: Tensor) -> None:
        self.sums[era] += _sums(self._frozen_features(inputs), outputs - self.centre)
        self.posteriors[:, era] = self._solved(self.sums[era])

    def begin(self, era: int, like: int) -> None:
        """Empty `era`. Until it has steps of its own, it expects what `like` does."""
        self.sums[era] = pad(self.ridge * self.posteriors[:, like, FEATURES:], (FEATURES, 0))

    def compare(self, eras: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        """The excess [E, O] of `eras` on new steps, over a fit to those that leaves each out in turn."""
        features, outputs = self._frozen_features(inputs), outputs - self.centre
        root, guess = (features @ self._solved(_sums(features, outputs))).tensor_split([FEATURES], -1)
        own_errors = ((guess - outputs) / (1 - root.square().sum(-1, keepdim=True)).clamp(min=0.1)).square()
        return self._excess(eras, features, outputs, own_errors)[0]

    def _excess(
        self, eras: Tensor, features: Tensor, outputs: Tensor, own_errors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each era's extra squared error [..., E, O] where it knows the steps, and the share that it knows.

        The unit is the error of chance and a poor fit.
        """
        errors, doubt = self._judge(features, outputs, eras)
        known = 1 / (1 + doubt / FAMILIAR)
        weights = known / known.sum(-2, keepdim=True)
        errors, own_errors = (weights.unsqueeze(-1) * errors).sum(-3), weights.mT @ own_errors
        own_errors = own_errors.clamp(min=LEAST_ERROR * self.noise)
        tolerated = TOLERANCE * (outputs.var(-2, correction=0, keepdim=True) + self.variance) / 2
        return (errors - own_errors) / (own_errors + tolerated + TINY), known.mean(-2)

    def _judge(
        self, features: Tensor, outputs: Tensor, eras: Tensor | slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """Each era's squared errors [N, E, O], and its doubt [N, E] as a multiple of the noise."""
        posteriors = self.posteriors[:, eras]
        products = (features @ posteriors.flatten(1)).unflatten(-1, posteriors.shape[1:])
        root, guess = products.tensor_split([FEATURES], -1)
        return (guess - outputs.unsqueeze(-2)).square(), root.square().sum(-1)

    def _guess(self, features: Tensor, code: Tensor) -> Tensor:
        terms = self.heads(features).unflatten(-1, (len(self.noise), -1))
        return (terms * pad(code, (0, 1), value=1.0).unsqueeze(-2)).sum(-1)

    def _frozen_features(self, inputs: Tensor) -> Tensor:
        live = list(self.layers.parameters())
        parts = self.frozen.split([part.numel() for part in live])
        weights = [part.view_as(like) for part, like in zip(parts, live, strict=True)]
        return _features(inputs, weights) @ self.whitening

    def _solved(self, sums: Tensor) -> Tensor:
        root = _inverse_root(sums[..., :FEATURES], self.ridge)
        return torch.cat([root, root @ root.mT @ sums[..., FEATURES:]], -1).to(self.ridge.dtype)


def _features(inputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    return pad(linear(linear(inputs, *weights[:2]).relu(), *weights[2:]).tanh(), (0, 1), value=1.0)


def _typical(squares: Tensor, weights: Tensor) -> Tensor:
    """A geometric mean over eras [E, O], which the wild steps of an untrained policy do not swamp."""
    return (weights @ (squares + 1e-3 * weights @ squares).log()).exp().nan_to_num()


def _sums(features: Tensor, outputs: Tensor) -> Tensor:
    both = torch.cat([features, outputs], -1).double()
    return both[..., :FEATURES].mT @ both


def _inverse_root(matrices: Tensor, ridge: Tensor) -> Tensor:
    """R such that R Rᵀ is the inverse of each matrix, with `ridge` added to its diagonal."""
    identity = torch.eye(FEATURES, dtype=matrices.dtype, device=matrices.device)
    upper = torch.linalg.cholesky(matrices + ridge * identity, upper=True)
    return torch.linalg.solve_triangular(upper, identity, upper=True)
