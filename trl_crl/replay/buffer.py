"""A TorchRL replay buffer whose items are whole episodes."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data.replay_buffers import RoundRobinWriter, Sampler, TensorDictReplayBuffer

from trl_crl.replay.mixture import MixtureSampler, takes_priorities, uniform


class EpisodeBuffer(TensorDictReplayBuffer):
    """Stores episodes [N, T]; an entry "mask" [N, T] marks the real steps of those that ended early.

    It takes the arguments of `TensorDictReplayBuffer`, whose sizes then count episodes. `loss_samplers`
    adds named samplers over the same storage, so that each loss can have its own mixture.
    """

    def __init__(self, *, loss_samplers: Mapping[str, Sampler] | None = None, **options: Any) -> None:
        # TorchRL's default writer would store an index beside every transition.
        writer = getattr(options.get("sampler"), "make_writer", RoundRobinWriter)
        super().__init__(**{"writer": writer, **options})
        self.loss_samplers = dict(loss_samplers or {})
        for sampler in self.loss_samplers.values():
            sampler._rng = self._rng

    def add(self, episode: TensorDictBase) -> int:
        return int(self.extend(episode.unsqueeze(0))[0])

    def extend(self, episodes: TensorDictBase, **options: Any) -> Tensor:
        if episodes.ndim != 2:
            raise ValueError(f"episodes must have a batch size [N, T], not {list(episodes.batch_size)}")
        episodes = episodes.copy()
        if "mask" not in episodes:
            episodes["mask"] = torch.ones(episodes.batch_size, dtype=torch.bool, device=episodes.device)
        episodes.names = None
        index = super().extend(episodes, **options)
        for sampler in self.loss_samplers.values():
            sampler.mark_update(index, storage=self.storage)
            sampler.extend(index)
        return index

    def sample_windows(
        self, batches: int, episodes: int, steps: int, context: int, loss: str | None = None
    ) -> TensorDictBase:
        """Many batches [batches, episodes] at once, reading only the steps that an update uses.

        For each episode, "context" holds its first `context` transitions and "steps" holds `steps` of
        them, spread evenly at random, with their times under "step". "index" is its place in the
        storage, and "length" its count of real steps. `loss` names one of `loss_samplers`.
        """
        sampler = self.sampler if loss is None else self.loss_samplers[loss]
        with self._replay_lock, self._write_lock:
            if isinstance(sampler, MixtureSampler):
                index, info = sampler.sample_batches(self.storage, batches, episodes)
            else:
                index, info = sampler.sample(self.storage, batches * episodes)
            columns = dict(self.storage.get(slice(None)).items(True, True))
            mask = columns.pop("mask")
            index = (index[0] if isinstance(index, tuple) else index).to(mask.device).view(batches, episodes)
            length = _rows(mask, index).sum(-1)
            strata = uniform(self._rng, batches, episodes, steps).to(mask.device)
            strata += torch.arange(steps, device=mask.device)
            step = (strata * length.unsqueeze(-1) / steps).long()

            first = (index * mask.shape[1]).unsqueeze(-1)
            parts = {"steps": self._read(columns, first + step)}
            if context:
                parts["context"] = self._read(columns, first + torch.arange(context, device=mask.device))
        parts["steps"]["step"] = step
        if "priority_weight" in info:
            weight = info["priority_weight"].view(batches, episodes, 1)
            parts["steps"]["priority_weight"] = weight.expand_as(step)
        return TensorDict({**parts, "index": index, "length": length}, index.shape)

    def overwrite(self, key: str, slots: Tensor, values: Tensor) -> None:
        """Replace one entry of the episodes stored at `slots`, leaving their age and priority alone."""
        self.storage.get(slice(None))[key][slots] = values

    def _read(self, columns: Mapping[Any, Tensor], place: Tensor) -> TensorDictBase:
        """The transitions at `place`, which counts steps through all episodes."""
        data = TensorDict(
            {key: _rows(column.flatten(0, 1), place) for key, column in columns.items()}, place.shape
        )
        return self.transform(data) if len(self.transform) else data

    @property
    def is_prioritised(self) -> bool:
        return takes_priorities(self.sampler)

    def snapshot(self) -> dict[str, Any]:
        """The stored episodes and the samplers' state as plain data, which loads without running code."""
        with tempfile.TemporaryDirectory() as scratch:
            for name, sampler in self._samplers().items():
                Path(scratch, "samplers", name).mkdir(parents=True)
                sampler.dumps(Path(scratch, "samplers", name))
            archive = Path(shutil.make_archive(f"{scratch}/archive", "zip", f"{scratch}/samplers"))
            return {
                "episodes": self.storage[:].apply(torch.Tensor.clone).contiguous().to_dict(),
                "writer": self.writer.state_dict(),
                "samplers": torch.frombuffer(bytearray(archive.read_bytes()), dtype=torch.uint8),
            }

    def restore(self, snapshot: dict[str, Any]) -> None:
        episodes = TensorDict(snapshot["episodes"], snapshot["episodes"]["mask"].shape)
        self.storage.set(torch.arange(len(episodes)), episodes)
        self.writer.load_state_dict(snapshot["writer"])
        with tempfile.TemporaryDirectory() as scratch:
            zipfile.ZipFile(io.BytesIO(snapshot["samplers"].numpy().tobytes())).extractall(scratch)
            for name, sampler in self._samplers().items():
                sampler.loads(Path(scratch, name))

    def _samplers(self) -> dict[str, Sampler]:
        return {"main": self.sampler, **{f"loss_{name}": own for name, own in self.loss_samplers.items()}}


def _rows(table: Tensor, index: Tensor) -> Tensor:
    # Several times quicker than `table[index]`.
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])
