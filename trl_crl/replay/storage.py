"""Episodes of any length, stored end to end."""

from collections.abc import Mapping, Sequence
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import MemoryMappedTensor, TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data.replay_buffers import RoundRobinWriter, Storage, TensorStorage

UNLIMITED = 2**62
REWARD = ("next", "reward")


class Shelf(NamedTuple):
    """Where a storage's transitions lie: episode i is `lengths[i]` rows of each column, from `starts[i]`."""

    columns: Mapping[Any, Tensor]
    starts: Tensor
    lengths: Tensor
    horizon: int

    def places(self, slots: Tensor, times: Tensor) -> Tensor:
        """The rows [..., T] of episodes `slots` [...] at `times` [..., T]. The last fills any excess."""
        last = rows(self.lengths, slots).unsqueeze(-1) - 1
        return rows(self.starts, slots).unsqueeze(-1) + times.minimum(last).clamp_(min=0)

    def read(self, slots: Tensor, times: Tensor) -> TensorDictBase:
        places = self.places(slots, times)
        return TensorDict({key: rows(column, places) for key, column in self.columns.items()}, places.shape)


def rows(table: Tensor, index: Tensor) -> Tensor:
    # Several times quicker than `table[index]`.
    return table.index_select(0, index.flatten()).view(index.shape + table.shape[1:])


def shelf_of(storage: Storage) -> Shelf:
    """The episodes of an `EpisodeStorage`, or of one of TorchRL's, where each is padded to the horizon."""
    if isinstance(storage, EpisodeStorage):
        return storage.shelf
    columns = dict(storage.get(slice(None)).items(True, True))
    mask = columns.pop("mask")
    starts = torch.arange(len(mask), device=mask.device) * mask.shape[1]
    flat = {key: column.flatten(0, 1) for key, column in columns.items()}
    return Shelf(flat, starts, mask.sum(-1), mask.shape[1])


def uneven_shelf(storage: Storage) -> Shelf | None:
    """The shelf of a storage in which some episode is short of the horizon, and otherwise None."""
    if isinstance(storage, EpisodeStorage):
        return storage.shelf if storage.transitions < len(storage) * storage.horizon else None
    held = getattr(storage, "_storage", None) if isinstance(storage, TensorStorage) else None
    if isinstance(held, TensorDictBase) and held.ndim == 2 and "mask" in held:
        return None if held["mask"][: len(storage)].all() else shelf_of(storage)
    return None


class EpisodeStorage(Storage):
    """Holds episodes of up to `horizon` steps, each in the memory of its own steps alone.

    It grows as it fills. `capacity` counts transitions, rounded up to whole episodes, and null has no limit.
    An item is an episode, and reading pads it to the horizon under a "mask". A slot whose episode was
    dropped has no steps until it is used again. `order` lists the others, from the oldest to the newest.
    """

    def __init__(
        self,
        horizon: int,
        capacity: int | None = None,
        *,
        device: torch.device | str = "cpu",
        memmap: bool = False,
    ) -> None:
        super().__init__(capacity or UNLIMITED)
        self.horizon, self.device, self._memmap = horizon, torch.device(device), memmap
        self._empty()

    def _empty(self) -> None:
        self._columns: dict[Any, Tensor] = {}
        self._starts, self.lengths, self.order = (np.zeros(0, np.int64) for _ in range(3))
        self._free: list[int] = []
        self.transitions = self._end = 0
        # What `changes` has yet to give, and how many transitions it has given since it gave them all.
        self._unsaved: set[int] = set()
        self._saved = 0

    def __len__(self) -> int:
        return len(self.lengths)

    def contains(self, item: Any) -> bool:
        return 0 <= item < len(self) and bool(self.lengths[item])

    @property
    def shelf(self) -> Shelf:
        starts, lengths = (torch.from_numpy(part).to(self.device) for part in (self._starts, self.lengths))
        return Shelf(self._columns, starts, lengths, self.horizon)

    def get(self, index: Any) -> TensorDictBase:
        slots = torch.as_tensor(self._slots(index), device=self.device)
        shelf, times = self.shelf, torch.arange(self.horizon, device=self.device)
        episodes = shelf.read(slots, times)
        episodes["mask"] = mask = times < rows(shelf.lengths, slots).unsqueeze(-1)
        if REWARD in self._columns:
            episodes[REWARD][~mask] = 0
        return episodes

    def set(self, cursor: Any, data: TensorDictBase, *, set_cursor: bool = True) -> None:
        """Write episodes with a "mask" to slots. An episode that replaces another keeps that one's age."""
        slots = np.atleast_1d(self._slots(cursor))
        columns = dict((data if data.ndim == 2 else data.unsqueeze(0)).items(True, True))
        mask = columns.pop("mask")
        lengths, transitions = (
            mask.cpu().numpy().sum(1),
            {key: part.flatten(0, 1) for key, part in columns.items()},
        )
        if lengths.sum() < mask.numel():
            real = mask.flatten().nonzero()[:, 0]
            transitions = {key: rows(column, real) for key, column in transitions.items()}
        self._write(slots, lengths, transitions)

    def vacancies(self, count: int) -> list[int]:
        """The slots that the next `count` new episodes should take."""
        reused = self._free[:count]
        return reused + list(range(len(self), len(self) + count - len(reused)))

    def remove(self, slots: Sequence[int] | np.ndarray) -> None:
        self.transitions -= int(self.lengths[slots].sum())
        self.lengths[slots] = 0
        oldest = np.array_equal(slots, self.order[: len(slots)])
        self.order = self.order[len(slots) :] if oldest else self.order[self.lengths[self.order] > 0]
        self._free += map(int, slots)

    def mark_changed(self, slots: Tensor) -> None:
        self._unsaved.update(slots.tolist())

    def changes(self) -> dict[str, Any]:
        """The episodes written since the last call or, marked "whole", all of them. `restore` reads these.

        It starts afresh once the stale transitions in what it has given would outnumber the live ones.
        """
        slots = np.array(sorted(self._unsaved), np.int64)
        slots = slots[self.lengths[slots] > 0]
        saved = self._saved + int(self.lengths[slots].sum())
        whole = self._saved == 0 or saved > 2 * self.transitions
        self._unsaved, self._saved = set(), self.transitions if whole else saved
        return self.packed(self.order if whole else slots) | {"whole": whole}

    def packed(self, slots: np.ndarray) -> dict[str, Any]:
        places = self._places(slots)
        transitions = TensorDict({key: rows(column, places) for key, column in self._columns.items()})
        numbers = {"slots": torch.tensor(slots), "lengths": torch.tensor(self.lengths[slots])}
        return numbers | {"transitions": transitions.to_dict()}

    def index(self) -> dict[str, Tensor]:
        """Which slots are in use, and the order in which the others will be."""
        return {"order": torch.tensor(self.order), "free": torch.tensor(self._free, dtype=torch.int64)}

    def restore(self, packs: Sequence[Mapping[str, Any]], index: Mapping[str, Tensor]) -> None:
        self._empty()
        for pack in packs:
            transitions = dict(TensorDict(pack["transitions"]).items(True, True))
            self._write(pack["slots"].numpy(), pack["lengths"].numpy(), transitions)
        self._grow(len(index["order"]) + len(index["free"]))
        self.remove(index["free"].numpy())
        self.order, self._free = index["order"].numpy().copy(), index["free"].tolist()
        self._unsaved = set()
        # Only packs that came from `changes` can be added to.
        self._saved = sum(int(pack["lengths"].sum()) for pack in packs if "whole" in pack)

    def state_dict(self) -> dict[str, Any]:
        return {"packs": [self.packed(self.order)], "index": self.index()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.restore(**state_dict)

    def dumps(self, path: str | Path) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        torch.save(self.state_dict(), Path(path, "episodes.pt"))

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(torch.load(Path(path, "episodes.pt"), "cpu", weights_only=True))

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen() is not None:
            raise RuntimeError(
                "An EpisodeStorage grows, so processes cannot share it: use a LazyTensorStorage."
            )
        return super().__getstate__()

    def _slots(self, index: Any) -> np.ndarray:
        if isinstance(index, slice):
            return np.arange(len(self))[index]
        slots = torch.as_tensor(index).cpu().numpy()
        return np.flatnonzero(slots) if slots.dtype == bool else np.where(slots < 0, slots + len(self), slots)

    def _places(self, slots: np.ndarray) -> Tensor:
        """The rows of these episodes, one after another."""
        lengths = self.lengths[slots]
        shifts = np.repeat(self._starts[slots] - (lengths.cumsum() - lengths), lengths)
        return torch.from_numpy(shifts + np.arange(len(shifts))).to(self.device)

    def _write(self, slots: np.ndarray, lengths: np.ndarray, transitions: Mapping[Any, Tensor]) -> None:
        if not len(slots):
            return
        if lengths.max() > self.horizon:
            raise ValueError(f"an episode of {lengths.max()} steps is past the horizon, {self.horizon}")
        if self._columns and transitions.keys() != self._columns.keys():
            raise ValueError(
                f"episodes must all have the entries {list(self._columns)}, not {list(transitions)}"
            )
        count = int(lengths.sum())
        if not self._columns or self._end + count > len(next(iter(self._columns.values()))):
            self._compact(transitions, count)
        for key, values in transitions.items():
            self._columns[key].narrow(0, self._end, count).copy_(values.detach())

        self._grow(int(slots.max()) + 1)
        taken = set(slots.tolist())
        self._free = [slot for slot in self._free if slot not in taken]
        self._unsaved |= taken
        self.order = np.concatenate([self.order, slots[self.lengths[slots] == 0]])
        self.transitions += count - int(self.lengths[slots].sum())
        self._starts[slots], self.lengths[slots] = self._end + lengths.cumsum() - lengths, lengths
        self._end += count

    def _grow(self, slots: int) -> None:
        if (more := slots - len(self)) > 0:
            self._starts, self.lengths = (np.append(old, [0] * more) for old in (self._starts, self.lengths))

    def _compact(self, like: Mapping[Any, Tensor], room: int) -> None:
        """Close the gaps that dropped episodes left, in columns with space for half as much again."""
        places, size = self._places(self.order), (self.transitions + room) * 3 // 2
        for key, values in like.items():
            empty = MemoryMappedTensor.empty if self._memmap else torch.empty
            column = empty((size, *values.shape[1:]), dtype=values.dtype, device=self.device)
            if key in self._columns:
                torch.index_select(self._columns[key], 0, places, out=column[: len(places)])
            self._columns[key] = column
        lengths = self.lengths[self.order]
        self._starts[:] = 0
        self._starts[self.order], self._end = lengths.cumsum() - lengths, len(places)


class EpisodeWriter(RoundRobinWriter):
    """Fills an `EpisodeStorage`, and drops the oldest episodes that its capacity has no need of."""

    def add(self, data: TensorDictBase) -> int:
        return int(self.extend(data.unsqueeze(0))[0])

    def extend(self, data: TensorDictBase) -> Tensor:
        storage = self._storage
        if (
            excess := storage.transitions
            + np.count_nonzero(data.get("mask").cpu().numpy())
            - storage.max_size
        ) > 0:
            oldest = storage.order[:excess]
            storage.remove(oldest[storage.lengths[oldest].cumsum() <= excess])
        return self.write_at(torch.from_numpy(np.array(storage.vacancies(len(data)), np.int64)), data)
