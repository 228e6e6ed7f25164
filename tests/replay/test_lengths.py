"""Episodes of different lengths, in our storage and in TorchRL's padded one."""

import io
import multiprocessing
import random

import pytest
import torch
from scipy.stats import chisquare
from tensordict import TensorDict, assert_close
from torchrl.collectors import Collector
from torchrl.data import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer
from torchrl.data.replay_buffers import RandomSampler

from trl_crl.envs import PointReacher
from trl_crl.replay import (
    EpisodeBuffer,
    EpisodeStorage,
    ReservoirMixture,
    WindowSampler,
    prioritised_mixture,
    recency_mixture,
)

STORAGES = {"ours": EpisodeStorage, "padded": lambda horizon: LazyTensorStorage(300)}
storages = pytest.mark.parametrize("storage", STORAGES.values(), ids=STORAGES)


def episodes(first, lengths, horizon):
    number, time = torch.meshgrid(first + torch.arange(len(lengths)), torch.arange(horizon), indexing="ij")
    last = torch.tensor(lengths).unsqueeze(-1) - 1
    following = {"terminated": (time >= last).unsqueeze(-1), "reward": (time <= last).float().unsqueeze(-1)}
    return TensorDict(
        {"number": number, "time": time.minimum(last), "mask": time <= last, "next": following}, time.shape
    )


def filled(storage, sampler, lengths, horizon, seed=0, **options):
    generator = torch.Generator().manual_seed(seed)
    buffer = EpisodeBuffer(storage=storage, sampler=sampler, generator=generator, **options)
    for first in range(0, len(lengths), 2):
        buffer.extend(episodes(first, lengths[first : first + 2], horizon))
    return buffer


def held(buffer):
    """Each stored episode's length, by its number."""
    every = buffer[:]
    return {int(row["number"][0]): int(row["mask"].sum()) for row in every if row["mask"].any()}


@storages
@pytest.mark.parametrize("sampler", [RandomSampler, lambda: recency_mixture(0, horizon=1000)])
def test_a_short_episode_has_only_the_weight_of_its_steps(storage, sampler):
    steps = filled(storage(1000), sampler(), [10, 1000], 1000).sample_windows(400, 100, 1, 0)["steps"]
    assert (steps["number"] == 0).double().mean() == pytest.approx(10 / 1010, abs=0.002)


@storages
@pytest.mark.parametrize("steps", [1, 8])
def test_terminal_steps_are_as_common_in_samples_as_in_the_data(storage, steps):
    lengths = torch.empty(300).geometric_(0.05).clamp(max=200).long().tolist()
    buffer = filled(storage(200), recency_mixture(0, horizon=200), lengths, 200)
    ends = buffer.sample_windows(400, 100, steps, 0)["steps", "next", "terminated"]
    assert ends.double().mean() == pytest.approx(300 / sum(lengths), abs=0.004)


@storages
@pytest.mark.parametrize("shape", ["window", "decay"])
@pytest.mark.parametrize("seed", range(3))
def test_each_transition_has_the_chance_of_its_age_in_real_transitions(storage, shape, seed):
    lengths = random.Random(seed).choices(range(1, 21), k=12)
    buffer = filled(storage(20), recency_mixture(0.7, 35, horizon=20, shape=shape), lengths, 20, seed)
    ages = [sum(lengths[number + 1 :]) for number, length in enumerate(lengths) for _ in range(length)]
    recent = torch.tensor([age < 35 if shape == "window" else 0.5 ** (age / 35) for age in ages]).double()
    expected = 0.7 * recent / recent.sum() + 0.3 / len(ages)
    steps = buffer.sample_windows(600, 100, 1, 0)["steps"]
    place = torch.tensor([0, *lengths]).cumsum(0)[steps["number"]] + steps["time"]
    assert chisquare(place.flatten().bincount(minlength=len(ages)), expected * 60_000).pvalue > 0.001


@pytest.mark.parametrize("memmap", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_capacity_keeps_the_newest_transitions_whole_and_in_little_memory(memmap, seed):
    lengths = random.Random(seed).choices([1, 2, 3, 40], k=120)
    storage = EpisodeStorage(40, 100, memmap=memmap)
    buffer = filled(storage, recency_mixture(0.5, 10, horizon=40), lengths, 40)
    kept = {number: length for number, length in enumerate(lengths) if sum(lengths[number + 1 :]) < 100}
    assert held(buffer) == kept and storage.transitions == sum(kept.values())
    assert len(storage.shelf.columns["time"]) <= 1.5 * (100 + 2 * 40)
    for whole in buffer.sample(200):
        number = int(whole["number"][0])
        assert_close(whole.exclude("index"), episodes(number, [kept[number]], 40)[0])
    windows = buffer.sample_windows(50, 20, 3, 5)
    assert set(windows["steps", "number"].unique().tolist()) <= set(kept)
    assert windows["context", "time"].equal(torch.arange(5).minimum(windows["length"].unsqueeze(-1) - 1))


def test_a_reservoir_keeps_short_and_long_episodes_equally_often():
    lengths = [2, 10] * 20
    chances = torch.zeros(40)
    for seed in range(120):
        buffer = filled(EpisodeStorage(10, 84), ReservoirMixture(0.5, 12, horizon=10), lengths, 10, seed)
        chances[list(held(buffer))] += 1 / 120
        assert buffer.storage.transitions < 84 + 10
    assert chances[-2:].tolist() == pytest.approx([1, 1])
    old = chances[:36].view(2, 9, 2).mean(1)  # Early and late, by short and long.
    assert old.flatten().tolist() == pytest.approx([float(old.mean())] * 4, abs=0.06) and old.mean() > 0.28


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


SAMPLERS = {
    "window": lambda: recency_mixture(0.5, 9, horizon=6),
    "priorities": lambda: prioritised_mixture(40, 0.5, 9, horizon=6),
    "reservoir": lambda: ReservoirMixture(0.5, 9, horizon=6),
}


def assert_go_on_alike(original, restored):
    restored.set_rng(torch.Generator().set_state(original._rng.get_state()))
    for first in range(100, 120, 2):
        for loss in (None, "own"):
            assert_close(*(buffer.sample_windows(3, 8, 2, 3, loss) for buffer in (original, restored)))
        for buffer in (original, restored):
            buffer.extend(episodes(first, [1 + first % 6, 5], 6))
    assert held(original) == held(restored)


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
@pytest.mark.parametrize("storage", [lambda: EpisodeStorage(6, 40), lambda: LazyTensorStorage(9)])
@pytest.mark.parametrize("way", ["state_dict", "dumps", "snapshot"])
def test_every_way_of_saving_keeps_every_sampler_and_the_writer(sampler, storage, way, tmp_path):
    lengths = random.Random(0).choices(range(1, 7), k=26)
    original, restored = (
        filled(storage(), sampler(), some, 6, loss_samplers={"own": sampler()}) for some in (lengths, [])
    )
    original.prioritise(torch.arange(5), torch.arange(1.0, 6), "own")
    if way == "state_dict":
        restored.load_state_dict(original.state_dict())
    elif way == "dumps":
        original.dumps(tmp_path)
        restored.loads(tmp_path)
    else:
        restored.restore(through_a_file(original.snapshot()))
    assert_go_on_alike(original, restored)


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
def test_changes_hold_only_what_is_new_and_add_up_to_the_whole(sampler):
    def make():
        return filled(EpisodeStorage(6, 40), sampler(), [], 6, loss_samplers={"own": sampler()})

    original, chance, packs, written = make(), random.Random(1), [], 0
    for first in range(0, 80, 2):
        slots = original.extend(episodes(first, chance.choices(range(1, 7), k=2), 6))
        if first % 10 == 4:
            original.overwrite("time", torch.tensor(original.storage.order[:1]), torch.full((1, 6), -7))
        snapshot = through_a_file(original.snapshot(changes_only=True))
        (pack,) = snapshot["episodes"]
        assert pack["whole"] or len(set(pack["slots"].tolist()) - set(slots.tolist())) <= (first % 10 == 4)
        packs, written = [pack] if pack["whole"] else [*packs, pack], written + int(pack["lengths"].sum())
        restored = make()
        restored.restore(snapshot | {"episodes": packs})
        real = original[:]["mask"]
        assert restored[:]["mask"].equal(real) and restored[:]["time"][real].equal(original[:]["time"][real])
    assert written < 2.5 * 80 * 3.5
    assert_go_on_alike(original, restored)


def test_a_window_follows_what_another_process_writes():
    buffer = ReplayBuffer(storage=LazyMemmapStorage(50), sampler=WindowSampler(3), shared=True)
    buffer.extend(TensorDict({"number": torch.arange(10)}, [10]))
    later = TensorDict({"number": torch.arange(10, 20)}, [10])
    writer = multiprocessing.get_context("fork").Process(target=buffer.extend, args=(later,))
    writer.start()
    writer.join()
    assert set(buffer.sample(100)["number"].tolist()) == {17, 18, 19}


def test_rows_that_are_not_one_episode_are_refused():
    buffer = EpisodeBuffer(storage=EpisodeStorage(12))
    (spanning,) = Collector(PointReacher(2, horizon=4), None, frames_per_batch=24, total_frames=24)
    with pytest.raises(ValueError, match="spans a reset"):
        buffer.extend(spanning)
    with pytest.raises(ValueError, match="starts in mid-episode"):
        buffer.extend(spanning[:, 1:4])
    with pytest.raises(ValueError, match="first steps"):
        buffer.extend(spanning[:, :4].set("mask", torch.tensor([[True, False, True, True]] * 2)))
    assert len(buffer) == 0
    whole = Collector(
        PointReacher(2, horizon=4),
        None,
        frames_per_batch=6,
        total_frames=60,
        trajs_per_batch=3,
        traj_format="padded",
    )
    buffer.extend(next(iter(whole)))
    assert buffer.storage.transitions == 12
