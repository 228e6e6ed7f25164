"""Replay that is too small for the whole run, and keeps an even sample of it beside the newest items."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data.replay_buffers import RoundRobinWriter, Storage

from trl_crl.replay.mixture import MixtureSampler, uniform
from trl_crl.replay.recency import WindowSampler, recency_mixture


class ReservoirWriter(RoundRobinWriter):
    """Always keeps the newest `window` items, and each older one with the same chance (algorithm R)."""

    def __init__(self, window: int) -> None:
        super().__init__()
        self.window = window
        self._newest: list[int] = []

    def add(self, data: TensorDictBase) -> int:
        capacity, count = self._storage.max_size, self._write_count
        window, slot = min(self.window, capacity), count
        if count >= capacity:
            # The item that leaves the window frees a random older one's slot, or else its own.
            slot = int(uniform(self._rng, 1) * (count - window + 1))
            if slot < capacity - window:
                for taken in sorted(self._newest):
                    slot += taken <= slot
            else:
                slot = self._newest[0]
        self._newest = [*self._newest, slot][-window:]
        return int(self.write_at(slot, data))

    def extend(self, data: TensorDictBase) -> Tensor:
        return torch.tensor([self.add(item) for item in data], device=data.device)

    def _empty(self, empty_write_count: bool = True) -> None:
        super()._empty()
        self._newest = []

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "newest": list(self._newest)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._newest = list(state_dict["newest"])


class ScatteredWindowSampler(WindowSampler):
    """Uniform over the newest `size` items, wherever the writer put them."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._slots: list[int] = []

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict]:
        if not self._slots:
            raise RuntimeError("Cannot sample from an empty storage.")
        age = self.age(uniform(self._rng, batch_size), min(len(self._slots), len(storage))).long()
        return age.new_tensor(self._slots)[-1 - age], {}

    def add(self, index: int) -> None:
        self.extend(torch.tensor([index]))

    def extend(self, index: Tensor) -> None:
        self._slots = [*self._slots, *index.tolist()][-self.size :]

    def _empty(self) -> None:
        self._slots = []

    def state_dict(self) -> dict[str, Any]:
        return {"slots": list(self._slots)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._slots = list(state_dict["slots"])


class ReservoirMixture(MixtureSampler):
    """As `recency_mixture`, over a storage that `make_writer()` fills. An `EpisodeBuffer` asks for that."""

    def __init__(self, beta: float = 0.8, recent: int = 500, *, horizon: int = 1) -> None:
        plain = recency_mixture(beta, recent, horizon=horizon)
        window, rest = plain.samplers
        super().__init__([ScatteredWindowSampler(window.size), rest], plain.shares)

    def make_writer(self) -> ReservoirWriter:
        return ReservoirWriter(self.samplers[0].size)
