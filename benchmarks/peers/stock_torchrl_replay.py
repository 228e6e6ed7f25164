"""Replay that favours recent data, from two of TorchRL's buffers."""

import math

import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer

from benchmarks.peers.shape import Shape

RECENT_SHARE = 0.8
KEYS = (
    "observation",
    "action",
    ("next", "observation"),
    ("next", "reward"),
    ("next", "done"),
    ("next", "terminated"),
)


class Replay:
    """Holds `capacity` episodes: one a row for recurrent agents, and flattened otherwise."""

    def __init__(
        self, capacity: int, shape: Shape, *, recurrent: bool, device: str = "cpu", recent: int = 500
    ) -> None:
        self.shape = shape
        self.recurrent = recurrent
        self.device = device
        rows_per_episode = 1 if recurrent else shape.horizon
        rows = shape.batch_size // shape.steps_per_sample if recurrent else shape.batch_size
        self.window = math.ceil(recent / shape.horizon) * rows_per_episode
        self.recent_rows = round(RECENT_SHARE * rows)
        self.other_rows = rows - self.recent_rows
        # TensorDictReplayBuffer is slower: it also tracks indices and priorities, which go unused here.
        self.recent = ReplayBuffer(storage=LazyTensorStorage(self.window, device=device))
        self.everything = ReplayBuffer(storage=LazyTensorStorage(capacity * rows_per_episode, device=device))

    def extend(self, episodes: TensorDict) -> None:
        rows = episodes if self.recurrent else episodes.reshape(-1)
        self.everything.extend(rows)
        self.recent.extend(rows if len(rows) <= self.window else rows[-self.window :])

    def sample(self) -> tuple[TensorDict, torch.Tensor | None]:
        """Transitions, and for recurrent agents the opening transitions of their episodes.

        Recurrent transitions are laid out as [episodes, steps_per_sample] and carry their "step".
        """
        recent, other = self.recent.sample(self.recent_rows), self.everything.sample(self.other_rows)
        rows = TensorDict.cat([recent, other])
        if not self.recurrent:
            return rows, None
        shape = self.shape
        parts = ("observation", "action", ("next", "reward"), ("next", "observation"))
        context = torch.cat([rows[key][:, : shape.context] for key in parts], -1)
        if shape.steps_per_sample == shape.horizon:
            step = torch.arange(shape.horizon, device=self.device).repeat(len(rows), 1)
        else:
            step = torch.randint(shape.horizon, (len(rows), shape.steps_per_sample), device=self.device)
            rows = rows.gather(1, step)
        return rows.set("step", step), context


def random_episodes(count: int, shape: Shape, device: str = "cpu") -> TensorDict:
    size = (count, shape.horizon)
    done = torch.zeros(*size, 1, dtype=torch.bool)
    done[:, -1] = True
    return TensorDict(
        observation=torch.randn(*size, shape.observation),
        action=torch.rand(*size, shape.action) * 2 - 1,
        next={
            "observation": torch.randn(*size, shape.observation),
            "reward": torch.randn(*size, 1),
            "done": done,
            "terminated": torch.zeros_like(done),
        },
        batch_size=size,
        device=device,
    )
