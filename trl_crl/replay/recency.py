"""Samplers that choose by age.

Ages count storage items: episodes, or transitions in a flat buffer. An episode that ended early counts as its
share of the horizon, so that a window holds as many transitions whatever the episodes' lengths.
"""

import json
import math
from abc import abstractmethod
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torchrl.data.replay_buffers import PrioritizedSampler, RandomSampler, Sampler, Storage

from trl_crl.replay.mixture import MixtureSampler, uniform
from trl_crl.replay.storage import EpisodeStorage, uneven_shelf


class JsonState:
    """TorchRL's `dumps` and `loads`, for a part whose `state_dict` is plain data."""

    state_dict: Any
    load_state_dict: Any

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        Path(path, "state.json").write_text(json.dumps(self.state_dict()))

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(json.loads(Path(path, "state.json").read_text()))


class AgeSampler(JsonState, Sampler):
    """Draws by age, 0 being the newest item. If items weigh the same, the cost ignores their number."""

    def __init__(self) -> None:
        # Shared, as the writer's cursor is, for a buffer that another process fills.
        self._newest = torch.tensor(-1).share_memory_()

    @abstractmethod
    def chance(self, age: Tensor) -> Tensor:
        """In proportion to the chance of an item of that age."""

    @abstractmethod
    def age(self, quantile: Tensor, stored: int) -> Tensor:
        """The inverse of the age's distribution function over whole items, before rounding down."""

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict]:
        if storage.ndim != 1:
            raise ValueError(f"{type(self).__name__} needs a storage with ndim=1, not {storage.ndim}")
        if len(storage) == 0:
            raise RuntimeError("Cannot sample from an empty storage.")
        stored = len(storage.order) if isinstance(storage, EpisodeStorage) else self._known(storage)
        quantile = uniform(self._rng, batch_size)
        if (shelf := uneven_shelf(storage)) is None:
            rank = self.age(quantile, stored).long()
        else:
            ranks = torch.arange(stored, device=shelf.lengths.device)
            lengths = shelf.lengths[self._slots(storage, ranks)].to(quantile)
            totals = self.chance((lengths.cumsum(0) - lengths) / shelf.horizon).cumsum(0)
            rank = torch.searchsorted(totals, quantile * totals[-1], right=True)
        return self._slots(storage, rank.clamp_(max=stored - 1)), {}

    def _slots(self, storage: Storage, rank: Tensor) -> Tensor:
        """The slots of the items that have `rank` newer ones."""
        if isinstance(storage, EpisodeStorage):
            return torch.from_numpy(storage.order).to(rank.device)[-1 - rank]
        return self._tracked(storage, rank)

    def _known(self, storage: Storage) -> int:
        return len(storage)

    def _tracked(self, storage: Storage, rank: Tensor) -> Tensor:
        return (int(self._newest) - rank) % len(storage)

    def add(self, index: int) -> None:
        self.extend(torch.tensor([int(index)]))

    def extend(self, index: Tensor) -> None:
        self._newest.fill_(int(index[-1]))

    def _empty(self) -> None:
        self._newest.fill_(-1)

    def state_dict(self) -> dict[str, Any]:
        return {"newest": int(self._newest)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._newest.fill_(state_dict["newest"])


class WindowSampler(AgeSampler):
    """Uniform over the newest `size` items, rounded up: the paper's recency buffer."""

    def __init__(self, size: float) -> None:
        if not size > 0:
            raise ValueError(f"size must be above 0, not {size}")
        super().__init__()
        self.size = size

    def chance(self, age: Tensor) -> Tensor:
        return (age < self.size).to(age)

    def age(self, quantile: Tensor, stored: int) -> Tensor:
        return quantile * min(math.ceil(self.size), stored)


class DecaySampler(AgeSampler):
    """An item's priority halves with every `half_life` newer items."""

    def __init__(self, half_life: float) -> None:
        if not half_life > 0:
            raise ValueError(f"half_life must be above 0, not {half_life}")
        super().__init__()
        self.half_life = half_life

    def chance(self, age: Tensor) -> Tensor:
        return 0.5 ** (age / self.half_life)

    def age(self, quantile: Tensor, stored: int) -> Tensor:
        rate = math.log(2) / self.half_life
        return torch.log1p(quantile * math.expm1(-rate * stored)) / -rate


class Priorities(PrioritizedSampler):
    """TorchRL's sampler, which also loads what a smaller one has saved."""

    _max_capacity: int

    def loads(self, path: str | Path) -> None:
        capacity = self._max_capacity
        saved = json.loads(Path(path, "sampler_metadata.json").read_text())["_max_capacity"]
        self._max_capacity = min(capacity, int(saved))
        super().loads(path)
        self._max_capacity = capacity


def recency_mixture(
    beta: float = 0.8,
    recent: int = 500,
    *,
    horizon: int = 1,
    shape: Literal["window", "decay"] = "window",
    rest: Sampler | None = None,
) -> MixtureSampler:
    """A share `beta` of each batch from recent data, and the others from `rest` (by default uniform).

    `recent` counts transitions, and a stored item holds up to `horizon` of them. It is the window's size,
    rounded up to whole items, or the half-life of the decay.
    """
    if not 0 <= beta <= 1:
        raise ValueError(f"beta must be between 0 and 1, not {beta}")
    if recent < 1:
        raise ValueError(f"recent must be at least 1 transition, not {recent}")
    if shape not in ("window", "decay"):
        raise ValueError(f"shape must be 'window' or 'decay', not {shape!r}")
    newest = (WindowSampler if shape == "window" else DecaySampler)(recent / horizon)
    return MixtureSampler([newest, rest or RandomSampler()], [beta, 1 - beta])


def prioritised_mixture(
    items: int,
    beta: float = 0.8,
    recent: int = 500,
    *,
    horizon: int = 1,
    alpha: float = 0.6,
    correction: float = 0.4,
) -> MixtureSampler:
    """As `recency_mixture`, with the rest drawn by TD error to the power `alpha` from up to `items` items."""
    try:
        rest = Priorities(items, alpha, correction)
    except RuntimeError as error:
        raise ValueError(
            f"name=prioritised needs TorchRL's C++ extension, which fails on torch {torch.__version__}"
        ) from error
    return recency_mixture(beta, recent, horizon=horizon, rest=rest)
