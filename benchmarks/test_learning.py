"""Seconds from a cold start to a good policy. It is long: run it with `pytest benchmarks -m slow`."""

import math
import os
import queue
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest

from benchmarks.learning.problems import PROBLEMS
from benchmarks.race import OURS, Figure
from benchmarks.test_runs import ROOT, empty_caches

SEEDS = 100, 101, 102
PLAIN = {
    "SBX SAC": "baselines3.sac",
    "SBX CrossQ": "baselines3.crossq",
    "SBX SAC at our sizes": "baselines3.small_sac",
}
RECURRENT = {"RecurrentPPO": "baselines3.recurrent_ppo", "stock TorchRL": "stock_torchrl.train"}
# A peer is stopped at this multiple of our median time, so no lead shows as more. We stop at LIMIT seconds.
PATIENCE, LIMIT = 2.0, 600


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_time_to_a_good_policy(race, name):
    pytest.importorskip("sb3_contrib" if PROBLEMS[name].needs_memory else "sbx")
    peers, free = RECURRENT if PROBLEMS[name].needs_memory else PLAIN, queue.Queue()
    for core in sorted(os.sched_getaffinity(0))[:2]:
        free.put(core)
    ours = {}

    def seconds(contender, seed):
        core = free.get()
        limit = (
            LIMIT if contender == "ours.train" else PATIENCE * min(LIMIT, median(map(result, ours.values())))
        )
        with tempfile.TemporaryDirectory() as caches:
            arguments = map(str, (contender, name, seed, time.time(), limit))
            command = ["taskset", "-c", str(core), sys.executable, "-m", "benchmarks.learning", *arguments]
            try:
                printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | empty_caches(caches))
            finally:
                free.put(core)
        return float(printed.split()[-1]), limit

    def result(job):
        return job.result()[0]

    def run_all():
        with ThreadPoolExecutor(free.qsize()) as pool:
            ours.update({seed: pool.submit(seconds, "ours.train", seed) for seed in SEEDS})
            theirs = {peer: [pool.submit(seconds, peers[peer], seed) for seed in SEEDS] for peer in peers}
        return {OURS: list(ours.values()), **theirs}

    for contender, jobs in race.time(run_all, cores=2).items():
        times, limit = list(map(result, jobs)), jobs[0].result()[1]
        shown = [
            f"{each:.0f}" if math.isfinite(each) else f"over {limit:.0f}" for each in (median(times), *times)
        ]
        text = f"{shown[0]} s ({', '.join(shown[1:])})"
        race.record(
            Figure(f"{name} to {PROBLEMS[name].good:,}", contender, 1 / min(median(times), limit), "", text)
        )
