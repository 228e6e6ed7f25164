"""A TorchRL replay buffer whose items are whole episodes."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data.replay_buffers import RoundRobinWriter, Sampler, TensorDictReplayBuffer

from trl_crl.replay.mixture import MixtureSampler, draw, takes_priorities, uniform
from trl_crl.replay.storage import EpisodeStorage, EpisodeWriter, rows, shelf_of, uneven_shelf

_ENDS = ("next", "done"), ("next", "terminated")
_FLAGS = "mask", "step_count", "is_init", *_ENDS


class EpisodeBuffer(TensorDictReplayBuffer):
    """Stores episodes [N, T]; an entry "mask" [N, T] marks the real steps of those that ended early.

    It takes the arguments of `TensorDictReplayBuffer`. An `EpisodeStorage` counts transitions and keeps no
    padding; TorchRL's own storages count padded episodes. `loss_samplers` adds named samplers over the same
    storage, so that each loss can have its own mixture.
    """

    def __init__(self, *, loss_samplers: Mapping[str, Sampler] | None = None, **options: Any) -> None:
        self.loss_samplers = dict(loss_samplers or {})
        # TorchRL's default writer would store an index beside every transition.
        plain = EpisodeWriter if isinstance(options.get("storage"), EpisodeStorage) else RoundRobinWriter
        writer = getattr(options.get("sampler"), "make_writer", plain)
        super().__init__(**{"writer": writer, "collate_fn": _unchanged, **options})
        self.set_rng(self._rng)

    def set_rng(self, generator: torch.Generator | None) -> None:
        super().set_rng(generator)
        for sampler in self.loss_samplers.values():
            sampler._rng = generator

    def add(self, episode: TensorDictBase) -> int:
        return int(self.extend(episode.unsqueeze(0))[0])

    def extend(self, episodes: TensorDictBase, **options: Any) -> Tensor:
        if episodes.ndim != 2:
            raise ValueError(f"episodes must have a batch size [N, T], not {list(episodes.batch_size)}")
        episodes = episodes.copy()
        entries = dict(episodes.items(True, True))
        if "mask" not in entries:
            whole = torch.ones(episodes.batch_size, dtype=torch.bool, device=episodes.device)
            episodes["mask"] = entries["mask"] = entries.get(("collector", "mask"), whole)
        if any(episodes.names):
            episodes.names = None
        _check_one_episode_a_row(entries)
        index = super().extend(episodes, **options)
        for sampler in self.loss_samplers.values():
            sampler.mark_update(index, storage=self.storage)
            sampler.extend(index)
        return index

    def _set_index_in_td(self, tensordict: TensorDictBase, index: Any) -> None:
        """TorchRL's would only label the copy that `extend` makes."""

    def sample_windows(
        self,
        batches: int,
        episodes: int,
        steps: int,
        context: int | Callable[[Tensor], Tensor],
        loss: str | None = None,
    ) -> TensorDictBase:
        """Many batches [batches, episodes] at once, reading only the steps that an update uses.

        An episode's chance is in proportion to its length, so its transitions weigh as much as any others.
        For each, "steps" holds `steps` transitions, spread evenly at random, with their times under "step".
        "context" holds its first `context` transitions, or those at the times `context(step)`. "index" is its
        slot, and "length" its count of real steps. `loss` names one of `loss_samplers`.
        """
        sampler = self._sampler_of(loss)
        with self._replay_lock, self._write_lock:
            uneven = uneven_shelf(self.storage)
            weights = None if uneven is None else uneven.lengths
            if isinstance(sampler, MixtureSampler):
                index, info = sampler.sample_batches(self.storage, batches, episodes, weights)
            else:
                index, info = draw(sampler, self.storage, batches * episodes, weights)
            shelf = uneven or shelf_of(self.storage)
            device = shelf.lengths.device
            index = index.to(device).view(batches, episodes)
            length = rows(shelf.lengths, index)
            strata = uniform(self._rng, batches, episodes, steps).to(device)
            strata += torch.arange(steps, device=device)
            step = (strata * length.unsqueeze(-1) / steps).long()

            parts = {"steps": shelf.read(index, step)}
            if context:
                times = context(step) if callable(context) else torch.arange(context, device=device)
                parts["context"] = shelf.read(index, times)
        if len(self.transform):
            parts = {name: self.transform(part) for name, part in parts.items()}
        parts["steps"]["step"] = step
        if "priority_weight" in info:
            weight = info["priority_weight"].view(batches, episodes, 1)
            parts["steps"]["priority_weight"] = weight.expand_as(step)
        return TensorDict({**parts, "index": index, "length": length}, index.shape)

    def overwrite(self, key: str, slots: Tensor, values: Tensor) -> None:
        """Replace one entry of the episodes stored at `slots`, leaving their age and priority alone."""
        shelf = shelf_of(self.storage)
        times = torch.arange(values.shape[1], device=values.device)
        real = times < shelf.lengths[slots].unsqueeze(-1)
        shelf.columns[key][shelf.places(slots, times)[real]] = values[real]
        if isinstance(self.storage, EpisodeStorage):
            self.storage.mark_changed(slots)

    def holds(self, slots: Tensor) -> Tensor:
        """Which of `slots` have an episode. Dropping several short ones for a long one leaves some empty."""
        return shelf_of(self.storage).lengths[slots] > 0

    @property
    def is_prioritised(self) -> bool:
        return any(map(takes_priorities, self._samplers().values()))

    def prioritise(self, slots: Tensor, priorities: Tensor, loss: str | None = None) -> None:
        """Give priorities to the main sampler or to one of `loss_samplers`, if it takes them."""
        if takes_priorities(sampler := self._sampler_of(loss)):
            with self._replay_lock, self._write_lock:
                sampler.update_priority(slots, priorities, storage=self.storage)

    def _sample(self, batch_size: int) -> tuple[Any, dict]:
        episodes, info = super()._sample(batch_size)
        if isinstance(self.storage, EpisodeStorage) and not (held := self.holds(info["index"])).all():
            others, more = self._sample(int((~held).sum()))
            episodes[~held] = others
            for key, values in more.items():
                info[key][~held] = values
        return episodes, info

    def snapshot(self, *, changes_only: bool = False) -> dict[str, Any]:
        """The stored episodes and the samplers' state as plain data, which loads without running code.

        With `changes_only`, "episodes" holds just `EpisodeStorage.changes`. To restore, put under that key
        all of those since the last that is "whole".
        """
        storage = self.storage
        if isinstance(storage, EpisodeStorage):
            pack = storage.changes() if changes_only else storage.packed(storage.order)
            held = {"episodes": [pack], "index": storage.index()}
        else:
            held = {"episodes": storage[:].apply(torch.Tensor.clone).contiguous().to_dict()}
        with tempfile.TemporaryDirectory() as scratch:
            for name, sampler in self._samplers().items():
                Path(scratch, "samplers", name).mkdir(parents=True)
                sampler.dumps(Path(scratch, "samplers", name))
            archive = Path(shutil.make_archive(f"{scratch}/archive", "zip", f"{scratch}/samplers"))
            samplers = torch.frombuffer(bytearray(archive.read_bytes()), dtype=torch.uint8)
        return held | {"writer": self.writer.state_dict(), "samplers": samplers}

    def restore(self, snapshot: dict[str, Any]) -> None:
        if isinstance(self.storage, EpisodeStorage):
            self.storage.restore(snapshot["episodes"], snapshot["index"])
        else:
            episodes = TensorDict(snapshot["episodes"], snapshot["episodes"]["mask"].shape)
            self.storage.set(torch.arange(len(episodes)), episodes)
        self.writer.load_state_dict(snapshot["writer"])
        with tempfile.TemporaryDirectory() as scratch:
            zipfile.ZipFile(io.BytesIO(snapshot["samplers"].numpy().tobytes())).extractall(scratch)
            for name, sampler in self._samplers().items():
                sampler.loads(Path(scratch, name))

    def state_dict(self) -> dict[str, Any]:
        own = {name: sampler.state_dict() for name, sampler in self.loss_samplers.items()}
        return super().state_dict() | {"loss_samplers": own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for name, sampler in self.loss_samplers.items():
            sampler.load_state_dict(state_dict["loss_samplers"][name])

    def dumps(self, path: str | Path) -> None:
        super().dumps(path)
        for name, sampler in self.loss_samplers.items():
            sampler.dumps(Path(path, f"loss_{name}"))

    def loads(self, path: str | Path) -> None:
        super().loads(path)
        for name, sampler in self.loss_samplers.items():
            sampler.loads(Path(path, f"loss_{name}"))

    def empty(self, empty_write_count: bool = True) -> None:
        super().empty(empty_write_count)
        for sampler in self.loss_samplers.values():
            sampler._empty()

    def _sampler_of(self, loss: str | None) -> Sampler:
        return self.sampler if loss is None else self.loss_samplers[loss]

    def _samplers(self) -> dict[str, Sampler]:
        return {"main": self.sampler, **{f"loss_{name}": own for name, own in self.loss_samplers.items()}}


def _unchanged(episodes: TensorDictBase) -> TensorDictBase:
    return episodes


def _check_one_episode_a_row(entries: Mapping[Any, Tensor]) -> None:
    # NumPy checks small arrays in a fraction of torch's time.
    flags = {key: entries[key].cpu().numpy() for key in _FLAGS if key in entries}
    mask = flags["mask"]
    if not mask[:, 0].all() or (mask[:, 1:] > mask[:, :-1]).any():
        raise ValueError('"mask" must mark each episode\'s first steps, and at least one')
    ends = (flags[key].reshape(mask.shape) for key in _ENDS if key in flags)
    goes_on = any((end[:, :-1] & mask[:, 1:]).any() for end in ends)
    starts_late = "step_count" in flags and flags["step_count"][:, 0].any()
    if goes_on or starts_late or ("is_init" in flags and not flags["is_init"][:, 0].all()):
        fault = "spans a reset" if goes_on else "starts in mid-episode"
        raise ValueError(
            f"each row must be one episode from its start, and here one {fault}. "
            "Use env.episodes(policy), or a Collector with trajs_per_batch and traj_format='padded'"
        )
