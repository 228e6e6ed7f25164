"""Samplers that choose by age. They count storage items: episodes, or transitions in a flat buffer."""

import json
import math
from abc import abstractmethod
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torchrl.data.replay_buffers import PrioritizedSampler, RandomSampler, Sampler, Storage

from trl_crl.replay.mixture import MixtureSampler, uniform


class AgeSampler(Sampler):
    """Draws ages, 0 being the newest item of a round-robin storage, at a cost that ignores its size."""

    def __init__(self) -> None:
        self._newest = -1

    @abstractmethod
    def age(self, quantile: Tensor, stored: int) -> Tensor:
        """The inverse of the age's distribution function, before rounding down."""

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict]:
        if storage.ndim != 1:
            raise ValueError(f"{type(self).__name__} needs a storage with ndim=1, not {storage.ndim}")
        stored = len(storage)
        if stored == 0:
            raise RuntimeError("Cannot sample from an empty storage.")
        age = self.age(uniform(self._rng, batch_size), stored).long().clamp_(max=stored - 1)
        return (self._newest - age) % stored, {}

    def add(self, index: int) -> None:
        self._newest = int(index)

    def extend(self, index: Tensor) -> None:
        self._newest = int(index[-1])

    def _empty(self) -> None:
        self._newest = -1

    def state_dict(self) -> dict[str, Any]:
        return {"newest": self._newest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._newest = state_dict["newest"]

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        Path(path, "state.json").write_text(json.dumps(self.state_dict()))

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(json.loads(Path(path, "state.json").read_text()))


class WindowSampler(AgeSampler):
    """Uniform over the newest `size` items: the paper's recency buffer."""

    def __init__(self, size: int) -> None:
        if size < 1:
            raise ValueError(f"size must be at least 1, not {size}")
        super().__init__()
        self.size = size

    def age(self, quantile: Tensor, stored: int) -> Tensor:
        return quantile * min(self.size, stored)


class DecaySampler(AgeSampler):
    """An item's priority halves with every `half_life` newer items."""

    def __init__(self, half_life: float) -> None:
        if not half_life > 0:
            raise ValueError(f"half_life must be above 0, not {half_life}")
        super().__init__()
        self.half_life = half_life

    def age(self, quantile: Tensor, stored: int) -> Tensor:
        rate = math.log(2) / self.half_life
        return torch.log1p(quantile * math.expm1(-rate * stored)) / -rate


def recency_mixture(
    beta: float = 0.8,
    recent: int = 500,
    *,
    horizon: int = 1,
    shape: Literal["window", "decay"] = "window",
    rest: Sampler | None = None,
) -> MixtureSampler:
    """A share `beta` of each batch from recent data, and the others from `rest` (by default uniform).

    `recent` counts transitions, and each stored item holds `horizon` of them. It is the window's size,
    rounded up to whole items, or the half-life of the decay.
    """
    if not 0 <= beta <= 1:
        raise ValueError(f"beta must be between 0 and 1, not {beta}")
    if recent < 1:
        raise ValueError(f"recent must be at least 1 transition, not {recent}")
    if shape not in ("window", "decay"):
        raise ValueError(f"shape must be 'window' or 'decay', not {shape!r}")
    items = recent / horizon
    newest = WindowSampler(math.ceil(items)) if shape == "window" else DecaySampler(items)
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
    return recency_mixture(beta, recent, horizon=horizon, rest=PrioritizedSampler(items, alpha, correction))
