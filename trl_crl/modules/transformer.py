"""A causal transformer over an episode's transitions."""

from typing import Any

import torch
from torch import Tensor, nn

from trl_crl.modules.encoder import Encoder


class TransformerEncoder(Encoder):
    """`layers` pre-norm blocks of causal attention with `heads` heads, over learned positions.

    Acting keeps each block's keys and values, so that a step computes one token.
    """

    def __init__(
        self, observations: int, actions: int, layers: int = 1, heads: int = 2, **settings: Any
    ) -> None:
        super().__init__(observations, actions, **settings)
        if layers < 1:
            raise ValueError(f"layers must be at least 1, not {layers}")
        if heads < 1 or self.hidden % heads:
            raise ValueError(f"heads must divide hidden={self.hidden}, not {heads}")
        self.project = nn.Linear(self.inputs, self.hidden)
        self.positions = nn.Parameter(0.1 * torch.randn(self.context, self.hidden))
        self.blocks = nn.ModuleList(_Block(self.hidden, heads) for _ in range(layers))
        # Without it, the output grows with the weights until a variational embedding overflows.
        self.norm = nn.LayerNorm(self.hidden, elementwise_affine=False)

    def initial_state(self, count: int) -> tuple[Any, ...]:
        zeros = self.positions.new_zeros
        caches = tuple(zeros(count, self.context, 2 * self.hidden) for _ in self.blocks)
        return zeros(count, self.hidden), zeros(count, 1, dtype=torch.int64), caches

    def step(self, state: tuple[Any, ...], *transition: Tensor) -> tuple[Any, ...]:
        _, count, caches = state
        place = count.clamp(max=self.context - 1)
        outputs, caches = self._transform(self.features(*transition).unsqueeze(1), place, caches)
        return outputs[:, 0], count + 1, caches

    def unroll(self, *transitions: Tensor) -> Tensor:
        features = self.features(*transitions).transpose(0, 1)
        places = torch.arange(features.shape[1], device=features.device).unsqueeze(0)
        return self._transform(features, places, [None] * len(self.blocks))[0].transpose(0, 1)

    def _transform(self, features: Tensor, places: Tensor, caches: Any) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The outputs [B, T, H] for transitions at `places` [B, T], and each block's keys and values."""
        tokens, kept = self.project(features) + self.positions[places], []
        for block, cache in zip(self.blocks, caches, strict=True):
            tokens, cache = block(tokens, places, cache)
            kept.append(cache)
        return self.norm(tokens), tuple(kept)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, places: Tensor, cache: Tensor | None) -> tuple[Tensor, Tensor]:
        """With a `cache` of earlier keys and values, there is one token, which is written at its place."""
        queries, stored = self.project(tokens).split([tokens.shape[-1], 2 * tokens.shape[-1]], -1)
        times = torch.arange((stored if cache is None else cache).shape[1], device=tokens.device)
        if cache is not None:
            stored = torch.where((times == places).unsqueeze(-1), stored, cache)
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (queries, *stored.chunk(2, -1))
        )
        scores = query @ key.mT * query.shape[-1] ** -0.5
        weights = scores.masked_fill(times > places[:, None, :, None], -torch.inf).softmax(-1)
        tokens = tokens + self.merge((weights @ value).transpose(1, 2).flatten(-2))
        return tokens + self.mlp(tokens), stored
