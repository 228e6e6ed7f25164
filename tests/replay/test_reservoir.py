import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage

from trl_crl.replay import EpisodeBuffer, ReservoirMixture


def filled(count, capacity, window, beta, seed):
    buffer = EpisodeBuffer(
        storage=LazyTensorStorage(capacity),
        sampler=ReservoirMixture(beta, window),
        generator=torch.Generator().manual_seed(seed),
    )
    for numbers in torch.arange(count).split(3):
        buffer.extend(TensorDict({"number": numbers.unsqueeze(-1)}, [len(numbers), 1]))
    return buffer


def test_it_keeps_the_newest_and_every_older_episode_equally_often():
    kept = torch.stack([filled(22, 8, 2, 0, seed)[:]["number"].flatten() for seed in range(150)])
    assert all(len(row.unique()) == 8 for row in kept)
    chance = kept.flatten().bincount() / 150
    assert chance[-2:].tolist() == [1, 1]
    assert chance[:-2].view(4, 5).mean(-1).tolist() == pytest.approx([6 / 20] * 4, abs=0.05)


@pytest.mark.parametrize(("count", "capacity"), [(2, 10), (10, 10), (50, 10), (50, 4), (50, 3)])
def test_the_recent_share_is_the_newest_episodes(count, capacity):
    drawn = filled(count, capacity, 4, 1, 0).sample(200)["number"].unique().tolist()
    assert drawn == list(range(count))[-min(4, capacity) :]
