"""Whole commands, from the start of the process to its end."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from benchmarks import ours
from benchmarks.race import OURS, OURS_FP32, Figure
from benchmarks.workers import CALLS, SAC, SHAPES, STEPS_PER_CALL
from tests.report.synthetic import write_run
from trl_crl.config import builders

ROOT = Path(__file__).parents[1]


def python(*arguments, **environment):
    """Run a module to its end, and return its peak memory in MB."""
    child = subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], cwd=ROOT, env=os.environ | environment
    )
    peak = 0
    # Not getrusage: a child's figure there starts from the size of the process that started it.
    while child.poll() is None:
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
            peak = int(found[1])
        time.sleep(0.05)
    assert child.returncode == 0
    return peak / 1024


def train(folder, *overrides, **environment):
    return python("trl_crl.train", *overrides, f"run_dir={folder}", "progress=false", **environment)


def empty_caches(folder):
    return dict.fromkeys(("TRL_CRL_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), str(folder))


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    train(
        tmp_path_factory.mktemp("warm"),
        "schedule.episodes_per_task=10",
        "evaluation.every=40",
        "report=false",
    )


def test_default_run(race, warm_cache, tmp_path):
    memory = race("Whole default run, warm cache", OURS, lambda: train(tmp_path), 4000, "episodes", rounds=1)
    seconds = json.loads((tmp_path / "timings.json").read_text())
    race.note("Default run, warm cache", race.seconds, "s")
    race.note(
        "Default run: collection, evaluation and logging",
        sum(seconds[part] for part in ("collection", "evaluation", "logging")),
        "s",
    )
    race.note("Default run: saving", 100 * seconds["saving"] / race.seconds, "%")
    race.note("Default run: peak memory", memory, "MB")


def test_default_run_on_a_new_machine(race, warm_cache, tmp_path):
    def seconds(name, **caches):
        began = time.perf_counter()
        train(tmp_path / name, **caches)
        return time.perf_counter() - began

    cold, warm = race.time(lambda: (seconds("cold", **empty_caches(tmp_path)), seconds("warm")), cores=2)
    race.note("Default run, cold", cold, "s")
    race.note("Default run: what compiling adds", cold - warm, "s")


def test_default_run_on_stock_torchrl(race):
    run = lambda: python("benchmarks.workers", "stock_default_run")  # noqa: E731
    race("Whole default run, warm cache", "stock TorchRL", run, 4000, "episodes", rounds=1)


@pytest.mark.parametrize("contender", [OURS, "SBX"])
def test_sweep_of_10_seeds(race, contender, tmp_path, steps=20_000):
    def our_sweep(seeds, episodes):
        schedule = "schedule.tasks=1", f"schedule.episodes_per_task={episodes}"
        train(
            tmp_path / str(seeds), "-m", *SAC, *schedule, f"seed=range({seeds})", "report=false", "workers=2"
        )

    def sbx_sweep(seeds, episodes):
        sizes = seeds // 2, 50 * episodes, ours.config().train.batch_size
        command = [sys.executable, "-m", "benchmarks.peers.sbx_seeds", *map(str, sizes)]
        caching = {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        workers = [psutil.Popen(command, cwd=ROOT, env=os.environ | caching) for _ in range(2)]
        for worker, core in zip(workers, sorted(os.sched_getaffinity(0)), strict=False):
            worker.cpu_affinity([core])
        assert [worker.wait() for worker in workers] == [0, 0]

    if contender == "SBX":
        pytest.importorskip("sbx")
    sweep = our_sweep if contender == OURS else sbx_sweep
    sweep(2, 30)  # Fills each side's compile cache.
    race.time(lambda: sweep(10, steps // 50), cores=2)
    work = f"Sweep of 10 `sac` seeds of {steps:,} steps, default shape, two cores, warm cache"
    race.record(Figure(work, contender, 10 * 3600 / race.seconds, "seeds/h"))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layout", ["one core", "two processes", "two threads"])
@pytest.mark.parametrize("contender", [OURS, OURS_FP32, "SBX"])
def test_whole_sac(race, contender, layout, shape):
    if contender == "SBX":
        pytest.importorskip("sbx")
    if contender == OURS_FP32 and builders.precision(ours.config(*SHAPES[shape])) == "fp32":
        pytest.skip("precision=auto is fp32 here")
    cores = sorted(os.sched_getaffinity(0))[: 1 if layout == "one core" else 2]
    workers = []
    for own in [[core] for core in cores] if layout == "two processes" else [cores]:
        arguments = (
            "sbx" if contender == "SBX" else OURS,
            shape,
            "auto" if contender == OURS else "fp32",
            str(len(own)),
        )
        command = [sys.executable, "-m", "benchmarks.workers", "whole_sac", *arguments]
        workers.append(
            psutil.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        workers[-1].cpu_affinity(own)
    for worker in workers:
        assert "ready\n" in iter(worker.stdout.readline, "")

    def train_all():
        for worker in workers:
            print(file=worker.stdin, flush=True)
        return [float(worker.stdout.readline()) for worker in workers]

    work = f"Whole `sac` training, {shape}, {'one core' if len(cores) == 1 else 'two cores'}"
    steps = CALLS[shape] * STEPS_PER_CALL * len(workers)
    race(work, f"{contender}: {layout}", train_all, steps, "steps", cores=2, rounds=1)
    assert [worker.wait() for worker in workers] == [0] * len(workers)


@pytest.mark.parametrize(
    ("case", "overrides"),
    [
        ("cold", ()),
        ("warm", ("seed=7", "replay.beta=0.3", "sac.lr=0.002")),
        ("cold, K = 50", ("agent.encoder.context=50",)),
    ],
)
def test_start_up(race, warm_cache, case, overrides, tmp_path):
    caches = empty_caches(tmp_path) if "cold" in case else {}
    command = [sys.executable, "-m", "trl_crl.train", *overrides, f"run_dir={tmp_path / 'run'}"]

    def until_the_first_updates():
        with psutil.Popen(command, env=os.environ | caches) as child:
            while not (tmp_path / "run" / "losses.csv").exists():
                with pytest.raises(psutil.TimeoutExpired):
                    child.wait(0.05)
            child.kill()

    race.time(until_the_first_updates, cores=2)
    race.note(f"Start-up to the first updates, {case}", race.seconds, "s")


def test_ten_times_the_episodes(race, warm_cache, tmp_path):
    def run(per_task):
        folder = tmp_path / str(per_task)
        memory = train(folder, f"schedule.episodes_per_task={per_task}", "report=false")
        seconds = json.loads((folder / "timings.json").read_text())
        return sum(seconds.values()) - seconds["first_round"], memory

    (short, less), (long, more) = race.time(lambda: (run(20), run(200)))
    race.note("8,000 episodes against 800: time, without start-up", long / short, "×")
    race.note("8,000 episodes against 800: extra peak memory", more - less, "MB")


def test_report_of_100_runs(race, tmp_path):
    for env in ("point", "reacher"):
        for agent in ("sac", "3rl", "rd", "srd", "oracle"):
            for seed in range(10):
                write_run(
                    tmp_path / f"{env}-{agent}-{seed}",
                    env=env,
                    agent=agent,
                    seed=seed,
                    order=tuple(range(40)),
                    episodes_per_task=100,
                )
    memory = race.time(lambda: python("trl_crl.report", tmp_path, "--out", tmp_path / "out"))
    race.note("Report of 100 runs", race.seconds, "s")
    race.note("Report of 100 runs: peak memory", memory, "MB")
