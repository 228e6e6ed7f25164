"""Wrappers that change what any encoder reads. Each serves acting and training alike."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from trl_crl.modules.encoder import ALL, TRANSITION_KEYS, Encoder, Posterior
from trl_crl.modules.state import State, choose


class Reader(Protocol):
    def initial_state(self, count: int) -> State: ...

    def step(self, state: Any, *transition: Tensor) -> State: ...

    def read(self, state: Any) -> Posterior: ...

    def posteriors(self, episodes: TensorDictBase, copies: slice = ALL) -> Posterior: ...


class SideBySide(nn.Module):
    """Separate encoders, as the copies of one."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        super().__init__()
        self.each: Any = nn.ModuleList(encoders)
        first, self.copies = encoders[0], len(encoders)
        self.context, self.embedding, self.variational = first.context, first.embedding, first.variational

    def initial_state(self, count: int) -> State:
        return tuple(encoder.initial_state(count) for encoder in self.each)

    def step(self, state: Any, *transition: Tensor) -> State:
        return tuple(encoder.step(own, *transition) for encoder, own in zip(self.each, state, strict=True))

    def read(self, state: Any) -> Posterior:
        return _joined([encoder.read(own) for encoder, own in zip(self.each, state, strict=True)])

    def posteriors(self, episodes: TensorDictBase, copies: slice = ALL) -> Posterior:
        return _joined([encoder.posteriors(episodes) for encoder in list(self.each)[copies]])


def _joined(posteriors: Sequence[Posterior]) -> Posterior:
    means, log_stds = zip(*posteriors, strict=True)
    return Posterior(torch.cat(means, -2), None if log_stds[0] is None else torch.cat(log_stds, -2))


class FirstSteps:
    """Reads an episode's first `span` transitions, and from then on keeps its embedding."""

    def __init__(self, reader: Reader, span: int) -> None:
        self.reader, self.span = reader, span

    def initial_state(self, count: int) -> State:
        return self.reader.initial_state(count), torch.zeros(count, 1, dtype=torch.int64)

    def step(self, state: Any, *transition: Tensor) -> State:
        inner, count = state
        return choose(count < self.span, self.reader.step(inner, *transition), inner), count + 1

    def read(self, state: Any) -> Posterior:
        return self.reader.read(state[0])

    def times(self, step: Tensor) -> Tensor:
        """Which transitions [..., C] of an episode give its embeddings at `step` [..., S] and just after."""
        return torch.arange(self.span, device=step.device)

    def encode(self, context: TensorDictBase, step: Tensor, copies: slice = ALL) -> Posterior:
        """From the transitions [B, C] at `times(step)`, posteriors whose `after` gives those embeddings."""
        return self.reader.posteriors(context, copies)

    def last_change(self, length: Tensor) -> Tensor:
        """After how many transitions the embedding of an episode of that length changes no more."""
        return length.clamp(max=self.span)


class LastSteps(FirstSteps):
    """Reads the latest `span` transitions afresh at each step, as if the episode had begun with them."""

    def __init__(self, reader: Reader, span: int, sizes: Sequence[int]) -> None:
        super().__init__(reader, span)
        self._sizes = list(sizes)

    def initial_state(self, count: int) -> State:
        return torch.zeros(count, self.span, sum(self._sizes)), torch.zeros(count, 1, dtype=torch.int64)

    def step(self, state: Any, *transition: Tensor) -> State:
        window, count = state
        window = choose(count < self.span, window, window.roll(-1, 1))
        newest = torch.arange(self.span, device=count.device) == count.clamp(max=self.span - 1)
        return torch.where(newest.unsqueeze(-1), torch.cat(transition, -1).unsqueeze(1), window), count + 1

    def read(self, state: Any) -> Posterior:
        window, count = state
        entries = dict(zip(TRANSITION_KEYS, window.split(self._sizes, -1), strict=True))
        posteriors = self.reader.posteriors(TensorDict(entries, window.shape[:2]))
        return posteriors.after(count).map(lambda moment: moment[:, 0])

    def times(self, step: Tensor) -> Tensor:
        starts = (torch.cat([step, step + 1], -1) - self.span).clamp(min=0)
        return (starts.unsqueeze(-1) + torch.arange(self.span, device=step.device)).flatten(-2)

    def encode(self, context: TensorDictBase, step: Tensor, copies: slice = ALL) -> Posterior:
        ends = torch.cat([step, step + 1], -1)
        posteriors = self.reader.posteriors(context.reshape(-1, self.span), copies).after(ends.view(-1, 1))
        scattered = _Scattered(*posteriors.map(lambda moment: moment[:, 0].unflatten(0, ends.shape)))
        scattered.ends = ends
        return scattered

    def last_change(self, length: Tensor) -> Tensor:
        return length


class _Scattered(Posterior):
    """Posteriors [B, P, G, E] that are known only after `ends` [B, P] steps. `after` gives the nearest."""

    ends: Tensor

    def after(self, steps: Tensor) -> Posterior:
        return super().after((steps.unsqueeze(-1) - self.ends.unsqueeze(1)).abs().argmin(-1))
