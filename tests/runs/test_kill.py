"""SIGKILL, which no handler sees, at random moments and in the middle of saves."""

import multiprocessing
import os
import random
import signal
import threading

import pytest

from tests.helpers import AGENTS, TINY, results
from trl_crl.api import train
from trl_crl.training import Trainer

SETTINGS = (*TINY, "schedule.tasks=12", "checkpoint_seconds=0", "progress=false")


def doomed(overrides, seed, during_save):
    """Dies within a few rounds of starting or resuming: in a write, or at any point, by a timer."""
    chance = random.Random(seed)
    rounds_left, play_round, sync = chance.randint(1, 2), Trainer.advance, os.fsync

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def die_in_save(descriptor):
        if (size := os.fstat(descriptor).st_size) > 10_000:
            os.ftruncate(descriptor, chance.randrange(size))
            die()
        sync(descriptor)

    def counted_round(self):
        nonlocal rounds_left
        if rounds_left == 0 and during_save:
            os.fsync = die_in_save
        elif rounds_left == 0:
            threading.Timer(chance.uniform(0, 0.03), die).start()
        rounds_left -= 1
        play_round(self)

    Trainer.advance = counted_round
    train(*overrides)


def assert_survives(kills, folder, *overrides):
    alone = train(*SETTINGS, *overrides, f"run_dir={folder / 'alone'}").run_dir
    overrides = (*SETTINGS, *overrides, f"run_dir={folder / 'killed'}")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    for kill in range(kills):
        victim = context.Process(target=doomed, args=(overrides, f"{overrides[-3:-1]} {kill}", kill % 2))
        victim.start()
        victim.join()
        assert victim.exitcode == -signal.SIGKILL
    assert results(train(*overrides).run_dir) == results(alone)


def test_killed_twice(tmp_path):
    assert_survives(2, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_killed_six_times_on_the_compiled_path(name, tmp_path):
    assert_survives(6, tmp_path, "schedule.episodes_per_task=14", f"agent={name}", "compile=true")
