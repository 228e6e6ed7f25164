"""Mixes any TorchRL samplers over one storage, in exact shares."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchrl.data.replay_buffers import Sampler, Storage

MOST_DRAWS = 1 << 20


def uniform(generator: torch.Generator | None, *shape: int) -> Tensor:
    """Doubles in [0, 1): singles are too coarse to index a large buffer evenly."""
    device = None if generator is None else generator.device
    return torch.rand(shape, generator=generator, dtype=torch.float64, device=device)


def draw(sampler: Sampler, storage: Storage, count: int, weights: Tensor | None) -> tuple[Tensor, dict]:
    """`count` of the sampler's draws, with each item's chance multiplied by its entry in `weights`."""
    index, info = sampler.sample(storage, count)
    index = torch.as_tensor(index[0] if isinstance(index, tuple) else index)
    if weights is None:
        return index, info
    # Rejection is exact, whatever the sampler.
    chances, kept, tried = (weights / weights.max()).to(index.device), [], 0
    while True:
        accepted = uniform(sampler._rng, len(index)).to(index.device) < chances[index]
        kept.append([index[accepted], info.get("priority_weight", index)[accepted]])
        tried, found = tried + len(index), sum(len(part[0]) for part in kept)
        if found >= count:
            index, weight = (torch.cat(parts)[:count] for parts in zip(*kept, strict=True))
            return index, {"priority_weight": weight} if "priority_weight" in info else {}
        if not found and tried > 16 * MOST_DRAWS:
            raise RuntimeError(f"{type(sampler).__name__} draws only slots that hold no episode.")
        wanted = math.ceil(1.2 * (count - found) * tried / max(found, 1))
        index, info = draw(sampler, storage, min(wanted, MOST_DRAWS), None)


def takes_priorities(sampler: Sampler) -> bool:
    if isinstance(sampler, MixtureSampler):
        return any(map(takes_priorities, sampler.samplers))
    return type(sampler).update_priority is not Sampler.update_priority


class MixtureSampler(Sampler):
    """Every batch takes `shares[i]` of its items from `samplers[i]`; fractions are rounded at random.

    Mixtures nest. Importance weights pass through from the samplers that give them, and are 1 otherwise.
    """

    def __init__(self, samplers: Sequence[Sampler], shares: Sequence[float]) -> None:
        if len(samplers) != len(shares) or min(shares) < 0 or not math.isclose(sum(shares), 1):
            raise ValueError(f"shares must be one for each sampler, not negative, and sum to 1: got {shares}")
        self.samplers: list[Sampler] = []
        self.shares: list[float] = []
        for sampler, share in zip(samplers, shares, strict=True):
            nested = isinstance(sampler, MixtureSampler)
            self.samplers += sampler.samplers if nested else [sampler]
            self.shares += [share * inner for inner in sampler.shares] if nested else [share]

    # A replay buffer hands its generator over by setting this attribute.
    @property
    def _rng(self) -> torch.Generator | None:
        return self.samplers[0]._rng

    @_rng.setter
    def _rng(self, generator: torch.Generator | None) -> None:
        for sampler in self.samplers:
            sampler._rng = generator

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict]:
        index, info = self.sample_batches(storage, 1, batch_size)
        return index[0], {key: value[0] for key, value in info.items()}

    def sample_batches(
        self, storage: Storage, batches: int, batch_size: int, weights: Tensor | None = None
    ) -> tuple[Tensor, dict]:
        """Indices [batches, batch_size], for the price of one call to each sampler.

        `weights` multiply each item's chance within a share.
        """
        if storage.ndim != 1:
            raise ValueError(f"MixtureSampler needs a storage with ndim=1, not {storage.ndim}")
        # Evenly spaced points at a random offset: each share catches its own count, to within rounding.
        offset = uniform(self._rng, batches, 1)
        points = (offset + torch.arange(batch_size, device=offset.device)) / batch_size
        source = torch.bucketize(points, offset.new_tensor(self.shares[:-1]).cumsum(0), right=True)
        index = torch.empty_like(source)
        info: dict[str, Tensor] = {}
        for number, sampler in enumerate(self.samplers):
            slots = source == number
            count = int(slots.sum())
            if count == 0:
                continue
            drawn, extras = draw(sampler, storage, count, weights)
            index.masked_scatter_(slots, drawn.to(index))
            if "priority_weight" in extras:
                weight = info.setdefault("priority_weight", torch.ones_like(points, dtype=torch.float32))
                weight.masked_scatter_(slots, extras["priority_weight"].to(weight))
        return index, info

    def add(self, index: int) -> None:
        for sampler in self.samplers:
            sampler.add(index)

    def extend(self, index: Tensor) -> None:
        for sampler in self.samplers:
            sampler.extend(index)

    def mark_update(self, index: int | Tensor, *, storage: Storage | None = None) -> None:
        for sampler in self.samplers:
            sampler.mark_update(index, storage=storage)

    def update_priority(self, index: Any, priority: Any, *, storage: Storage | None = None) -> None:
        for sampler in filter(takes_priorities, self.samplers):
            sampler.update_priority(index, priority, storage=storage)

    def _empty(self) -> None:
        for sampler in self.samplers:
            sampler._empty()

    def state_dict(self) -> dict[str, Any]:
        return {str(number): sampler.state_dict() for number, sampler in enumerate(self.samplers)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for number, sampler in enumerate(self.samplers):
            sampler.load_state_dict(state_dict[str(number)])

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        for number, sampler in enumerate(self.samplers):
            sampler.dumps(Path(path, str(number)))

    def loads(self, path: str | Path) -> None:
        for number, sampler in enumerate(self.samplers):
            sampler.loads(Path(path, str(number)))
