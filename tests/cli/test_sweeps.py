"""Sweeps over devices, under launchers and with loggers, and how their jobs stop."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import hydra
import psutil
import pytest
import torch

from tests.helpers import TINY, command, results, run_command, tiny_config
from tests.runs.test_resume import after_round, crash
from tests.runs.test_resume import train as resume
from trl_crl import process, sweep
from trl_crl.api import train
from trl_crl.runs.directory import RunDirectory

LONG = (*TINY, "schedule.episodes_per_task=10000", "checkpoint_seconds=1000")


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError


@pytest.mark.parametrize(
    ("devices", "workers", "given", "at_once"),
    [
        (["cuda"] * 10, None, ["cuda:0", "cuda:1"] * 4, 8),
        (["cuda"] * 10, 3, ["cuda:0", "cuda:1", "cuda:0"], 3),
        (["cuda:1"] * 6, None, ["cuda:1"] * 4, 4),
        (["cuda:0", "cuda", "cpu", "cuda"], None, ["cuda:0", "cuda:1", "cpu", "cuda:0"], 4),
    ],
)
def test_jobs_are_shared_out_over_the_gpus(devices, workers, given, at_once, monkeypatch):
    started, counts = [], []

    def job(target, args, name):
        return SimpleNamespace(
            start=lambda: started.append(args[0].device), sentinel=name, join=lambda: None, exitcode=0
        )

    def end_oldest(running):
        counts.append(len(running))
        return list(running)[:1]

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(sweep, "usable_cores", lambda: 64)
    context = SimpleNamespace(set_forkserver_preload=lambda _: None, Process=job)
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: context)
    monkeypatch.setattr(multiprocessing.connection, "wait", end_oldest)
    changes = [{"seed": seed, "device": device, "workers": workers} for seed, device in enumerate(devices)]
    sweep.sweep([tiny_config().model_copy(update=change) for change in changes])
    assert (started[: len(given)], len(started), max(counts)) == (given, len(devices), at_once)


@pytest.mark.slow
@pytest.mark.parametrize(("device", "slurm", "ray"), [("cpu", None, 0), ("cuda", 1, 1)])
def test_launchers_ask_for_a_gpu_when_it_is_used(device, slurm, ray):
    def launcher(name):
        with hydra.initialize_config_module("trl_crl.configs", version_base="1.3"):
            overrides = [f"hydra/launcher={name}", f"device={device}"]
            return hydra.compose("config", overrides, return_hydra_config=True).hydra.launcher

    assert (launcher("slurm").gpus_per_node, launcher("ray_cluster").ray.remote.num_gpus) == (slurm, ray)


@pytest.mark.slow
def test_jobs_save_and_stop_when_their_parent_is_killed(tmp_path):
    parent = psutil.Popen(command("train", "-m", "seed=0,1,2", *LONG, "workers=2"), cwd=tmp_path)
    wait_for(lambda: len(list(tmp_path.rglob("episodes.csv"))) == 2)
    children = parent.children(recursive=True)
    try:
        parent.kill()
        parent.wait()
        wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    finally:
        for child in filter(psutil.Process.is_running, children):
            child.kill()
    saved = [RunDirectory(path.parent) for path in tmp_path.rglob("run.json")]
    assert [run.checkpoints.load()["clock"]["episode"] for run in saved] == [
        run.table("episodes")["episode"][-1] for run in saved
    ]
    assert len(saved) == 2


@pytest.mark.slow
def test_sigterm_under_submitit_saves_requeues_and_finishes(tmp_path):
    settings = (*TINY, "agent=sac", "schedule.episodes_per_task=400", "checkpoint_seconds=1000")
    arguments = command("train", "-m", "hydra/launcher=submitit_local", *settings)
    with subprocess.Popen(arguments, cwd=tmp_path) as parent:
        wait_for(lambda: list(tmp_path.rglob("episodes.csv")))
        children = psutil.Process(parent.pid).children(recursive=True)
        (job,) = (child for child in children if "submitit.core._submit" in child.cmdline())
        job.terminate()
    assert parent.returncode == 0
    (run,) = (path.parent for path in tmp_path.rglob("summary.json"))
    first, second = RunDirectory(run).manifest()["launches"]
    assert first["episode"] == 0 < second["episode"] < 1200
    assert results(run) == results(train(*settings, f"run_dir={tmp_path / 'alone'}").run_dir)


@pytest.mark.parametrize(("state", "requeues"), [("RUNNING", 1), ("CANCELLED by 1000", 0)])
def test_a_preempted_slurm_job_is_requeued_and_a_cancelled_one_is_not(state, requeues, tmp_path, monkeypatch):
    submitit, requeued = pytest.importorskip("submitit"), []
    env = SimpleNamespace(cluster="slurm", job_id="7", global_rank=0, _requeue=requeued.append)
    delayed = submitit.helpers.DelayedSubmission(print)
    delayed.set_timeout(60, 3)
    handler = submitit.core.job_environment.SignalHandler(env, None, delayed)
    monkeypatch.setattr(submitit.SlurmJob.watcher, "get_state", lambda *_: state)
    monkeypatch.setattr(process, "prepare", lambda: None)
    after_round(monkeypatch, 9, lambda: signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, handler.bypass)
    try:
        with pytest.raises(SystemExit) as stop:
            sweep.remote_job(tiny_config().plain() | {"run_dir": str(tmp_path)})
    finally:
        signal.signal(signal.SIGTERM, before)
    assert stop.value.code and len(requeued) == requeues
    assert RunDirectory(tmp_path).checkpoints.load()["clock"]["episode"] == 9


@pytest.mark.slow
def test_a_run_has_one_record_alone_in_a_sweep_and_from_python(tmp_path):
    settings = (*TINY, "env._target_=tests.runs.test_loading.OwnEnv")
    train(*settings, f"run_dir={tmp_path / 'python'}")
    for name, flags in (("alone", []), ("sweep", ["-m"])):
        assert run_command("train", *flags, *settings, f"runs_root={tmp_path / name}").returncode == 0
    first, *others = (json.loads(path.read_text()) for path in tmp_path.rglob("run.json"))
    assert others == [first, first] and "tests.helpers" in first["launches"][0]["imports"]


@pytest.mark.slow
def test_tensorboard_has_each_step_once_after_a_crash(tmp_path):
    from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

    for episode in (3, 12):
        crash(tmp_path, episode, "logger=tensorboard")
    resume(tmp_path, "logger=tensorboard")
    folder = str(tmp_path / "tensorboard")
    for events in (
        event_accumulator.EventAccumulator(folder).Reload().Scalars("train/return"),
        plugin_event_accumulator.EventAccumulator(folder, {"tensors": 0}).Reload().Tensors("train/return"),
    ):
        assert [event.step for event in events] == [3, 6, 9, 12, 15, 18]


@pytest.mark.slow
def test_wandb_continues_a_resumed_run_and_not_a_deleted_one(tmp_path):
    def ids():
        offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
        assert run_command("train", *TINY, "logger=wandb", f"run_dir={run}", env=offline).returncode == 0
        return [path.name.rpartition("-")[2] for path in run.glob("wandb/offline-run-*")]

    run = tmp_path / "run"
    (first,) = ids()
    (run / "summary.json").unlink()
    assert ids() == [first, first]
    shutil.rmtree(run)
    assert ids() != [first]


def test_progress_names_the_swept_values():
    jobs = [
        ("agent=sac", "sac.lr=0.1"),
        ("agent=sac", "sac.lr=0.2", "seed=4"),
        ("agent=retain",),
        ("env=reacher",),
    ]
    assert sweep.swept_values([tiny_config(*job) for job in jobs]) == [
        "point sac lr=0.1 seed=0",
        "point sac lr=0.2 seed=4",
        "point retain seed=0",
        "reacher rd seed=0",
    ]
