"""Every choice that users make, at a small and a large size that nothing was tuned to."""

import timeit

import pytest

from benchmarks import ours
from benchmarks.race import OURS

SIZES = {
    "small": ("network.hidden=[40,40]", "train.batch_size=72", "agent.encoder.hidden=24"),
    "large": (
        "network.hidden=[200,200]",
        "train.batch_size=400",
        "agent.encoder.hidden=72",
        "agent.encoder.context=30",
    ),
}
MITIGATIONS = ("l2", "ewc", "mas", "distil_embedding", "distil_policy", "relabel")
FEATURES = [
    "encoder=gru",
    "encoder=linear",
    "encoder=transformer",
    "agent.encoder.sliding=true",
    "network.layer_norm=true",
    *(f"replay={name}" for name in ("decay", "reservoir", "prioritised")),
    *(f"mitigation={name}" for name in MITIGATIONS),
]


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("size", SIZES)
def test_training(race, feature, size, tmp_path):
    """A whole task of `rd` on Point: collection, updates, hooks, logging and one evaluation."""
    trainer = ours.trainer(ours.config(*SIZES[size], feature, f"run_dir={tmp_path}", "progress=false"), 100)

    def task():
        for _ in range(10):
            trainer.advance()

    task()
    race(f"`{feature}`, {size}", OURS, task, 100, "episodes", rounds=1)


@pytest.mark.parametrize("transitions", [10_000, 1_000_000])
def test_saving(race, transitions, tmp_path):
    trainer = ours.trainer(ours.config("schedule.tasks=400", f"run_dir={tmp_path}", "progress=false"), 100)
    buffer = trainer.learner.buffer
    episodes = buffer[:100].clone()
    while 50 * len(buffer) < transitions:
        buffer.extend(episodes)

    def saves():
        for name in ("first", "later"):
            trainer.collect()
            seconds = timeit.timeit(trainer.save, number=1)
            race.note(f"Saving with {transitions:,} transitions, {name}", 1000 * seconds, "ms")

    race.time(saves)
