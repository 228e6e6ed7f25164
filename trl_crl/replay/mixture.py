"""Mixes any TorchRL samplers over one storage, in exact shares."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchrl.data.replay_buffers import Sampler, Storage


def uniform(generator: torch.Generator | None, *shape: int) -> Tensor:
    """Doubles in [0, 1): singles are too coarse to index a large buffer evenly."""
    device = None if generator is None else generator.device
    return torch.rand(shape, generator=generator, dtype=torch.float64, device=device)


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

    def sample_batches(self, storage: Storage, batches: int, batch_size: int) -> tuple[Tensor, dict]:
        """Indices [batches, batch_size], for the price of one call to each sampler."""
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
            drawn, extras = sampler.sample(storage, count)
            drawn = drawn[0] if isinstance(drawn, tuple) else drawn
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
