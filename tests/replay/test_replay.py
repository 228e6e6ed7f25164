import io
import math

import pytest
import torch
from scipy.stats import chisquare
from tensordict import TensorDict, assert_close
from torchrl.data import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer
from torchrl.data.replay_buffers import PrioritizedSampler, RandomSampler
from torchrl.envs import RewardScaling

from trl_crl.replay import (
    DecaySampler,
    EpisodeBuffer,
    MixtureSampler,
    WindowSampler,
    prioritised_mixture,
    recency_mixture,
)

HORIZON = 7


def episodes(first, count):
    """Each transition says which episode and step it is."""
    episode, time = torch.meshgrid(torch.arange(first, first + count), torch.arange(HORIZON), indexing="ij")
    return TensorDict(
        {"episode": episode, "time": time, "next": {"reward": time[..., None].float()}}, time.shape
    )


def filled(sampler, count, capacity=1000, storage=LazyTensorStorage, **options):
    generator = torch.Generator().manual_seed(0)
    buffer = EpisodeBuffer(storage=storage(capacity), sampler=sampler, generator=generator, **options)
    for first in range(0, count, 3):
        buffer.extend(episodes(first, min(3, count - first)))
    return buffer


def drawn(buffer, batches, size, **options):
    return buffer.sample_windows(batches, size, 1, 0, **options)["steps", "episode"][..., 0]


@pytest.mark.parametrize("storage", [LazyTensorStorage, LazyMemmapStorage])
@pytest.mark.parametrize("count", [2, 10, 11, 26])
def test_a_sample_is_one_episode_even_after_wrapping(storage, count):
    buffer = filled(recency_mixture(0.5, 20, horizon=HORIZON), count, 10, storage)
    windows = buffer.sample_windows(20, 8, 3, 4)
    steps, context = windows["steps"], windows["context"]
    owner = context["episode"][..., :1]
    assert (context["episode"] == owner).all() and (steps["episode"] == owner).all()
    assert (context["time"] == torch.arange(4)).all() and (steps["time"] == steps["step"]).all()
    assert set(owner.flatten().tolist()) == set(range(max(0, count - 10), count))
    whole = buffer.sample(6)
    assert (whole["time"] == torch.arange(HORIZON)).all() and (whole["episode"].diff() == 0).all()


class Oldest(RandomSampler):
    def sample(self, storage, batch_size):
        return torch.zeros(batch_size, dtype=torch.long), {}


@pytest.mark.parametrize("beta", [0, 0.25, 0.33, 0.8, 1])
def test_every_batch_has_the_beta_share(beta):
    buffer = filled(recency_mixture(beta, 15, horizon=HORIZON, rest=Oldest()), 50)
    batches = drawn(buffer, 2000, 32)
    assert set(batches[batches > 0].tolist()) == (
        {47, 48, 49} if beta else set()
    )  # 15 steps round up to 3 episodes.
    counts = (batches > 0).sum(1)
    assert set(counts.tolist()) == {math.floor(32 * beta), math.ceil(32 * beta)}
    assert counts.double().mean() == pytest.approx(32 * beta, abs=0.04)
    assert (buffer.sample(32)["episode"][:, 0] > 0).sum().item() in counts


def test_nested_mixtures_keep_exact_shares():
    inner = MixtureSampler([WindowSampler(1), Oldest()], [0.5, 0.5])
    batches = drawn(filled(MixtureSampler([Oldest(), inner], [0.5, 0.5]), 9), 50, 16)
    assert ((batches == 8).sum(1) == 4).all()


@pytest.mark.parametrize(
    ("sampler", "count", "weight"),
    [
        (lambda: WindowSampler(4), 26, lambda age: age < 4),
        (lambda: WindowSampler(50), 5, lambda age: 1),
        (lambda: DecaySampler(3), 26, lambda age: 0.5 ** (age / 3)),
        (lambda: recency_mixture(0.8, 2), 26, lambda age: 0.8 * (age < 2) / 2 + 0.2 / 10),
        (lambda: recency_mixture(1, 14, horizon=HORIZON, shape="decay"), 8, lambda age: 0.5 ** (age / 2)),
    ],
)
def test_distribution_of_ages(sampler, count, weight):
    ages = count - 1 - drawn(filled(sampler(), count, 10), 200, 100).flatten()
    expected = torch.tensor([weight(age) for age in range(min(count, 10))], dtype=torch.float64)
    seen = ages.bincount(minlength=len(expected)).double()
    assert seen[expected == 0].sum() == 0
    assert chisquare(seen[expected > 0], expected[expected > 0] * len(ages) / expected.sum()).pvalue > 0.001


def test_steps_stay_within_an_episode_that_ended_early():
    buffer = filled(RandomSampler(), 0)
    buffer.extend(episodes(0, 2).set("mask", torch.arange(HORIZON) < torch.tensor([[3], [HORIZON]])))
    steps = buffer.sample_windows(500, 4, 2, 0)["steps"]
    for episode, length in enumerate((3, HORIZON)):
        counts = steps["time"][steps["episode"] == episode].bincount()
        assert len(counts) == length and chisquare(counts).pvalue > 0.001


def test_each_loss_has_its_own_mixture():
    buffer = filled(WindowSampler(1), 20, loss_samplers={"dynamics": WindowSampler(5)})
    assert set(drawn(buffer, 10, 10).flatten().tolist()) == {19}
    assert set(drawn(buffer, 10, 10, loss="dynamics").flatten().tolist()) == set(range(15, 20))


def test_priorities_and_weights_pass_through_a_mixture():
    buffer = filled(MixtureSampler([WindowSampler(1), PrioritizedSampler(1000, 1.0, 1.0)], [0.5, 0.5]), 4)
    assert buffer.is_prioritised and not filled(recency_mixture(), 4).is_prioritised
    buffer.update_priority(torch.arange(4), torch.tensor([97.0, 1, 1, 1]))
    steps = buffer.sample_windows(100, 20, 1, 0)["steps"]
    assert (steps["episode"] == 0).float().mean() == pytest.approx(0.485, abs=0.01)
    torch.testing.assert_close(steps["priority_weight"], torch.where(steps["episode"] == 0, 1 / 97, 1.0))


def test_transforms_apply_to_windows_but_not_to_the_storage():
    buffer = filled(recency_mixture(), 5, transform=RewardScaling(1, 10, in_keys=[("next", "reward")]))
    for _ in range(2):
        windows = buffer.sample_windows(2, 3, 2, 4)
        for part in (windows["steps"], windows["context"]):
            assert (part["next", "reward"][..., 0] == 10 * part["time"] + 1).all()


def test_the_sampler_serves_a_stock_flat_buffer():
    buffer = ReplayBuffer(storage=LazyTensorStorage(100), sampler=recency_mixture(1.0, 5), batch_size=200)
    buffer.extend(torch.arange(90))
    buffer.extend(torch.arange(90, 101))
    buffer.add(torch.tensor(101))
    assert set(buffer.sample().tolist()) == set(range(97, 102))


@pytest.mark.parametrize(
    "sampler", [lambda: recency_mixture(0.5, 3), lambda: prioritised_mixture(10, 0.5, 3)]
)
def test_a_restored_buffer_goes_on_the_same_way(sampler):
    original, restored = filled(sampler(), 14, 10), filled(sampler(), 0, 10)
    original.update_priority(torch.arange(10), torch.arange(1.0, 11))
    file = io.BytesIO()
    torch.save(original.snapshot(), file)
    restored.restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for _ in range(2):
        assert_close(original.sample_windows(5, 8, 2, 3), restored.sample_windows(5, 8, 2, 3))
        for buffer in (original, restored):
            buffer.extend(episodes(14, 3))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: recency_mixture(1.5), "beta must be between 0 and 1"),
        (lambda: MixtureSampler([RandomSampler()], [0.5]), "sum to 1"),
        (lambda: filled(RandomSampler(), 0).extend(episodes(0, 1)[0]), r"batch size \[N, T\]"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
