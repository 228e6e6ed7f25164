"""What each era expects a step to bring."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, linear, pad
from torch.nn.utils import parameters_to_vector

HIDDEN, FEATURES = 64, 32
# How many steps the noise found in training is worth, against the size of an episode's own errors.
FREEDOM = 20
# The leverage at which a step counts for half as one that an era knows.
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
    """For each era, a ridge regression of outputs on features that all eras share.

    `loss` trains the features. `fit` freezes a copy of them, on which the other methods work. `relevance`,
    which the owner sets, is each output's weight as evidence.
    """

    frozen: Tensor
    whitening: Tensor
    centre: Tensor
    variance: Tensor
    noise: Tensor
    tails: Tensor
    ridge: Tensor
    relevance: Tensor
    sums: Tensor
    weights: Tensor

    def __init__(self, inputs: int, outputs: int, eras: int, code_size: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, FEATURES - 1)])
        self.heads = nn.Linear(FEATURES, outputs * (code_size + 1), bias=False)
        self.register_buffer("frozen", parameters_to_vector(self.layers.parameters()).detach())
        self.register_buffer("whitening", torch.eye(FEATURES))
        self.register_buffer("ridge", torch.tensor(1.0))
        for name in ("centre", "variance", "noise", "tails", "relevance"):
            self.register_buffer(name, torch.zeros(outputs))
        # Each era's features, times themselves and its outputs.
        self.register_buffer("sums", torch.zeros(eras, FEATURES, FEATURES + outputs, dtype=torch.float64))
        self.register_buffer("weights", torch.zeros(FEATURES, eras, outputs))

    def loss(self, inputs: Tensor, outputs: Tensor, code: Tensor) -> Tensor:
        """Of a prediction that is linear in the features, with weights that are linear in the era's code."""
        guess = self._guess(_features(inputs, list(self.layers.parameters())), code)
        wanted = (outputs - self.centre) * self.variance.rsqrt().where(self.variance > 0, 0)
        return huber_loss(guess.to(wanted.dtype), wanted)

    def features(self, inputs: Tensor) -> Tensor:
        """Frozen and whitened."""
        live = list(self.layers.parameters())
        parts = self.frozen.split([part.numel() for part in live])
        layers = [part.view_as(like) for part, like in zip(parts, live, strict=True)]
        return _features(inputs, layers) @ self.whitening

    def misfit(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """Each era's squared error [N, E] in units of noise, over the outputs in which eras differ."""
        errors = _errors(self.weights, self.features(inputs), outputs - self.centre)
        return (errors * (self.relevance / (self.tails + TINY))).sum(-1)

    def fit(self, eras: Tensor, codes: Tensor, inputs: Tensor, outputs: Tensor, counts: Tensor) -> Fit:
        """Start afresh from samples [E, M, size] of `eras`, which stand for `counts` steps of each."""
        self.frozen.copy_(parameters_to_vector(self.layers.parameters()))
        unexplained = (self.noise + TINY) / (self.variance + TINY)
        self.ridge.copy_(FEATURES / PRIOR * (unexplained.log() @ (10 * self.relevance).softmax(0)).exp())
        raw = torch.stack([_features(own, list(self.layers.parameters())) for own in inputs])
        moments = (raw.mT @ raw).double().mean(0) / raw.shape[1]
        # Whitened, the prior is the same whichever mixtures of the features were learned.
        self.whitening.copy_(_inverse_root(moments, 1e-3 * moments.diag().mean()))
        sizes = counts.to(outputs) / counts.sum()
        self.centre.copy_(sizes @ outputs.mean(1))
        features, outputs = raw @ self.whitening, outputs - self.centre
        self.variance.copy_(_typical(outputs.square().mean(1), sizes))
        shares = (counts / inputs.shape[1]).clamp(max=1)
        # The shared guess is linear in the features too, so it is a prior's mean, which counts as data.
        guessed = self._guess(self.whitening.inverse(), codes.unsqueeze(1)) * self.variance.sqrt()
        prior = pad(self.ridge * guessed, (FEATURES, 0))
        sums = torch.stack(list(map(_sums, features, outputs, strict=True)))
        self.sums.zero_()[eras] = sums * shares.view(-1, 1, 1) + prior
        self.weights.zero_()[:, eras] = (solved := self._solved(self.sums[eras])).transpose(0, 1)
        own_errors = (features @ solved - outputs).square()
        self.noise.copy_(_typical(own_errors.mean(1), sizes) + LEAST_NOISE * self.variance)
        # The variance of Gaussian errors, but far more where a few are large, as at a sparse goal's edge.
        weighted = own_errors.square().mean(1) / (3 * own_errors.mean(1) + TINY)
        self.tails.copy_(_typical(weighted, sizes).maximum(self.noise))

        some = torch.randperm(inputs.shape[1], device=inputs.device)[:CHECKED]
        return self._cross_check(eras, sizes, *(part[:, some] for part in (features, outputs, own_errors)))

    def regress(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The weights [FEATURES, K] with which `features` give other `targets` [N, K]."""
        return self._solved(_sums(self.features(inputs), targets))

    def add(self, era: int, inputs: Tensor, outputs: Tensor) -> None:
        self.sums[era] += _sums(self.features(inputs), outputs - self.centre)
        self.weights[:, era] = self._solved(self.sums[era])

    def begin(self, era: int, like: int) -> None:
        """Empty `era`. Until it has steps of its own, it expects what `like` does."""
        self.sums[era] = pad(self.ridge * self.weights[:, like], (FEATURES, 0))

    def compare(self, eras: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
        """The excess [E, O] of `eras` on new steps, over a fit to those that leaves each out in turn."""
        features, outputs = self.features(inputs), outputs - self.centre
        sums = _sums(features, outputs)
        leverage = _leverage(features, self._roots(sums.unsqueeze(0)))
        own_errors = ((features @ self._solved(sums) - outputs) / (1 - leverage).clamp(min=0.1)).square()
        return self._excess(_errors(self.weights[:, eras], features, outputs), outputs, own_errors)

    def _cross_check(self, eras: Tensor, sizes: Tensor, *samples: Tensor) -> Fit:
        """Judges every era on the features, outputs and own errors [E, M, size] of each."""
        roots, weights, judged = self._roots(self.sums[eras]), self.weights[:, eras], []
        # One era's steps at a time stay in the cache, and keep the memory linear in the eras.
        for features, outputs, own_errors in zip(*samples, strict=True):
            knows = 1 / (1 + _leverage(features, roots) / FAMILIAR)
            steps = _errors(weights, features, outputs), outputs, own_errors
            judged.append((self._excess(*steps), self._excess(*steps, knows), knows.mean(0)))
        excess, familiar_excess, known = map(torch.stack, zip(*judged, strict=True))
        # An output tells tasks apart only if eras that have been in the same places saw it differ there.
        pairs = (known * torch.outer(sizes, sizes)).fill_diagonal_(0)
        return Fit(excess, (pairs.unsqueeze(-1) * familiar_excess).sum((0, 1)) / (pairs.sum() + TINY))

    def _excess(
        self, errors: Tensor, outputs: Tensor, own_errors: Tensor, knows: Tensor | None = None
    ) -> Tensor:
        """Each era's extra squared error [E, O], in units of the error of chance and a poor fit.

        Given how well each era `knows` each step [N, E], it is judged on those that it knows.
        """
        knows = torch.ones_like(outputs[:, :1]) if knows is None else knows
        shares = knows / knows.sum(0)
        own = (shares.T @ own_errors).clamp(min=LEAST_ERROR * self.noise)
        tolerated = TOLERANCE * (outputs.var(0, correction=0) + self.variance) / 2
        return ((shares.unsqueeze(-1) * errors).sum(0) - own) / (own + tolerated + TINY)

    def _guess(self, features: Tensor, code: Tensor) -> Tensor:
        terms = self.heads(features).unflatten(-1, (len(self.noise), -1))
        return (terms * pad(code, (0, 1), value=1.0).unsqueeze(-2)).sum(-1)

    def _roots(self, sums: Tensor) -> Tensor:
        """The inverse roots of the features' `sums` in each era, side by side."""
        return _inverse_root(sums[..., :FEATURES], self.ridge).to(self.ridge).transpose(0, 1).flatten(1)

    def _solved(self, sums: Tensor) -> Tensor:
        root = _inverse_root(sums[..., :FEATURES], self.ridge)
        return (root @ root.mT @ sums[..., FEATURES:]).to(self.ridge.dtype)


def evidence(misfit: Tensor, count: Tensor) -> Tensor:
    """The log-likelihood, up to a constant, of `count` errors whose misfits have this sum.

    The errors share one unknown size, which makes this a multivariate t.
    """
    return -0.5 * (FREEDOM + count) * (1 + misfit / FREEDOM).log()


def _errors(weights: Tensor, features: Tensor, outputs: Tensor) -> Tensor:
    """Squared [N, E, O], for the `weights` [FEATURES, E, O] of each era."""
    guess = (features @ weights.flatten(1)).unflatten(-1, weights.shape[1:])
    return (guess - outputs.unsqueeze(-2)).square()


def _leverage(features: Tensor, roots: Tensor) -> Tensor:
    """How far each step lies from those that each era has seen, [N, E]."""
    return (features @ roots).unflatten(-1, (-1, FEATURES)).square().sum(-1)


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
