"""Replay that is too small for the whole run, and keeps an even sample of it beside the newest items."""

import heapq
import math
from collections import deque
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data.replay_buffers import RoundRobinWriter, Storage

from trl_crl.replay.mixture import MixtureSampler, uniform
from trl_crl.replay.recency import JsonState, WindowSampler, recency_mixture
from trl_crl.replay.storage import EpisodeStorage


class ReservoirWriter(JsonState, RoundRobinWriter):
    """Always keeps the newest `window` items, and each older one with the same chance.

    An item that leaves the window draws a lot, and the lowest lots make room. In an `EpisodeStorage`, an
    episode counts as its share of the horizon.
    """

    _losing: float  # The highest lot that has had to go.

    def __init__(self, window: float) -> None:
        super().__init__()
        self.window = window
        self._empty()

    def add(self, data: TensorDictBase) -> int:
        storage = self._storage
        if isinstance(storage, EpisodeStorage):
            self._make_room(storage, int(data["mask"].sum()))
            (slot,) = storage.vacancies(1)
        else:
            if len(self._newest) >= min(self.window, storage.max_size):
                self._draw_lot()
            slot = self._drop() if len(storage) == storage.max_size else len(storage)
        self._newest.append(slot)
        storage._set_last_cursor(slot)
        return int(self.write_at(slot, data))

    def extend(self, data: TensorDictBase) -> Tensor:
        return torch.tensor([self.add(item) for item in data], device=data.device)

    def _make_room(self, storage: EpisodeStorage, steps: int) -> None:
        lengths, recent = storage.lengths, steps + int(storage.lengths[list(self._newest)].sum())
        while self._newest:
            recent -= int(lengths[self._newest[0]])
            if recent / storage.horizon < self.window and recent < storage.max_size:
                break
            self._draw_lot()
        # A lot below one that has already lost goes too, or a short episode could slip into a gap.
        while self._lots and (
            self._lots[0][0] < self._losing
            or storage.transitions + steps - lengths[self._lots[0][1]] >= storage.max_size
        ):
            storage.remove([self._drop()])

    def _draw_lot(self) -> None:
        heapq.heappush(self._lots, (float(uniform(self._rng, 1)), self._newest.popleft()))

    def _drop(self) -> int:
        lot, slot = heapq.heappop(self._lots)
        self._losing = max(self._losing, lot)
        return slot

    def _empty(self, empty_write_count: bool = True) -> None:
        super()._empty(empty_write_count)
        self._newest: deque[int] = deque()
        self._lots: list[tuple[float, int]] = []
        self._losing = 0.0

    def state_dict(self) -> dict[str, Any]:
        own = {"newest": list(self._newest), "lots": list(self._lots), "losing": self._losing}
        return RoundRobinWriter.state_dict(self) | own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        RoundRobinWriter.load_state_dict(self, state_dict)
        self._newest, self._losing = deque(state_dict["newest"]), state_dict["losing"]
        self._lots = sorted((lot, slot) for lot, slot in state_dict["lots"])


class ScatteredWindowSampler(WindowSampler):
    """Uniform over the newest `size` items, wherever the writer put them."""

    def __init__(self, size: float) -> None:
        super().__init__(size)
        self._newest = torch.full([math.ceil(size)], -1).share_memory_()

    def _known(self, storage: Storage) -> int:
        return min(int((self._newest >= 0).sum()), len(storage))

    def _tracked(self, storage: Storage, rank: Tensor) -> Tensor:
        return self._newest.to(rank.device)[-1 - rank]

    def extend(self, index: Tensor) -> None:
        self._newest.copy_(torch.cat([self._newest, index.cpu()])[-len(self._newest) :])

    def state_dict(self) -> dict[str, Any]:
        return {"slots": self._newest[self._newest >= 0].tolist()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()
        self.extend(torch.tensor(state_dict["slots"], dtype=torch.int64))


class ReservoirMixture(MixtureSampler):
    """As `recency_mixture`, over a storage that `make_writer()` fills. An `EpisodeBuffer` asks for that."""

    def __init__(self, beta: float = 0.8, recent: int = 500, *, horizon: int = 1) -> None:
        plain = recency_mixture(beta, recent, horizon=horizon)
        window, rest = plain.samplers
        super().__init__([ScatteredWindowSampler(window.size), rest], plain.shares)

    def make_writer(self) -> ReservoirWriter:
        return ReservoirWriter(self.samplers[0].size)
