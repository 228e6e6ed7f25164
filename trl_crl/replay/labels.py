"""Stored episodes by a label: an entry with one whole number for all of an episode's steps."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.replay.buffer import EpisodeBuffer
from trl_crl.replay.storage import rows, shelf_of


def sample_by_label(buffer: EpisodeBuffer, key: str, size: int) -> tuple[Tensor, Tensor, TensorDictBase]:
    """The labels in use [L], the count of steps under each, and `size` of those [L, size], spread evenly."""
    shelf = shelf_of(buffer.storage)
    slots, labels = _labelled(buffer, key)
    labels, order = labels.sort(stable=True)
    slots, (used, episodes) = slots[order], labels.unique_consecutive(return_counts=True)
    ends = shelf.lengths[slots].cumsum(0)
    last = ends[episodes.cumsum(0) - 1]
    counts = last.diff(prepend=last.new_zeros(1))
    strata = torch.rand(len(used), size, dtype=torch.float64).add_(torch.arange(size)).to(ends.device)
    places = (last - counts).unsqueeze(-1) + (strata * counts.unsqueeze(-1) / size).long()
    chosen = torch.searchsorted(ends, places, right=True)
    slots = rows(slots, chosen)
    times = places - rows(ends, chosen) + rows(shelf.lengths, slots)
    return used, counts, shelf.read(slots, times.unsqueeze(-1)).squeeze(-1).set("step", times)


def relabel(buffer: EpisodeBuffer, key: str, old: int, new: int) -> None:
    slots, labels = _labelled(buffer, key)
    slots = slots[labels == old]
    buffer.overwrite(key, slots, labels.new_full((len(slots), shelf_of(buffer.storage).horizon), new))


def _labelled(buffer: EpisodeBuffer, key: str) -> tuple[Tensor, Tensor]:
    shelf = shelf_of(buffer.storage)
    slots = shelf.lengths.nonzero()[:, 0]
    return slots, shelf.columns[key][shelf.starts[slots]]
