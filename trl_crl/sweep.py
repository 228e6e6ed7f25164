"""Runs many configs on this machine, each in a fresh process."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from trl_crl import process
from trl_crl.api import Result, train_config
from trl_crl.config.schema import Config
from trl_crl.config.validation import validate
from trl_crl.errors import ConfigError, Interrupted, RunError
from trl_crl.hardware import usable_cores
from trl_crl.runs.format import MACHINE_KEYS
from trl_crl.training.signals import StopRequest, requeuing

# Small networks leave a GPU waiting on kernel launches, but each job's CUDA context takes memory.
JOBS_PER_GPU = 4


class Devices:
    """Shares jobs out. One with `device=cuda` gets the least busy GPU, and GPUs that tie take turns."""

    def __init__(self, jobs_per_gpu: int) -> None:
        self._jobs_per_gpu = jobs_per_gpu
        self._busy: Counter[str] = Counter()
        self._used: Counter[str] = Counter()

    def take(self, wanted: str) -> str | None:
        """A device for a job that asks for `wanted`, or None while it has to wait."""
        device = min(self.choices(wanted), key=lambda device: (self._busy[device], self._used[device]))
        if device != "cpu" and self._busy[device] >= self._jobs_per_gpu:
            return None
        self._busy[device] += 1
        self._used[device] += 1
        return device

    def release(self, device: str) -> None:
        self._busy[device] -= 1

    @staticmethod
    def choices(wanted: str) -> list[str]:
        return [f"cuda:{n}" for n in range(torch.cuda.device_count())] if wanted == "cuda" else [wanted]


def sweep(configs: Sequence[Config]) -> None:
    """Finish every config that is not finished yet. A failure is reported at the end, and stops no other."""
    by_path = {config.path: config for config in configs}
    if clash := next((config.path for config in configs if by_path[config.path] != config), None):
        raise ConfigError(f"run_dir must differ between jobs, but several have {clash}.")
    workers = configs[0].workers or max(1, usable_cores() // max(config.threads for config in configs))
    jobs_per_gpu = configs[0].workers or JOBS_PER_GPU
    wanted = {device for config in configs for device in Devices.choices(config.device)}
    if "cpu" not in wanted:
        workers = min(workers, jobs_per_gpu * len(wanted))
    print(f"{len(by_path)} runs, {min(workers, len(by_path))} at a time.", flush=True)
    context = process.job_context()
    labels = dict(zip(by_path, swept_values(list(by_path.values())), strict=True))
    waiting, failed, devices = list(by_path.values()), [], Devices(jobs_per_gpu)
    running: dict[Any, tuple[BaseProcess, str]] = {}

    def stop_jobs(_: str) -> None:
        for job, _device in running.values():
            job.terminate()

    def next_config() -> Config | None:
        for place, config in enumerate(waiting):
            if device := devices.take(config.device):
                return waiting.pop(place).model_copy(update={"device": device})
        return None

    with StopRequest(on_request=stop_jobs) as stop:
        while running or (waiting and not stop.requested):
            if len(running) < workers and not stop.requested and (config := next_config()):
                job = context.Process(target=_job, args=(config, labels[config.path]), name=str(config.path))
                job.start()
                running[job.sentinel] = job, config.device
                if stop.requested:
                    job.terminate()
                continue
            for sentinel in multiprocessing.connection.wait(running) if running else ():
                ended, device = running.pop(sentinel)
                devices.release(device)
                ended.join()
                if ended.exitcode:
                    failed.append(ended.name)
    if stop.requested:
        raise Interrupted("Sweep stopped. Run the same command to finish it.")
    if failed:
        raise RunError(f"{len(failed)} of {len(by_path)} runs failed: {', '.join(failed)}")


def swept_values(configs: Sequence[Config]) -> list[str]:
    """What sets each config apart from the others."""
    from trl_crl.report.labels import short_labels  # Its imports would delay each job's start.
    from trl_crl.report.runs import flatten

    kinds: dict[str, dict[str, Any]] = defaultdict(dict)
    keys = []
    for config in configs:
        settings = flatten(
            {key: value for key, value in config.plain().items() if key not in ("seed", *MACHINE_KEYS)}
        )
        kinds[config.env.name][key := repr(settings)] = settings
        keys.append(key)
    labels = {
        key: label
        for own in kinds.values()
        for key, label in zip(own, short_labels(list(own.values())), strict=True)
    }
    return [
        f"{config.env.name} {labels[key]} seed={config.seed}"
        for config, key in zip(configs, keys, strict=True)
    ]


def _job(config: Config, label: str) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    process.prepare()
    with process.exit_on_user_error(f"{config.path}: "):
        print(f"{label} is done in {one_line(train_config(config, label=label))}", flush=True)


def _stop_with_parent() -> None:
    """A parent that is killed tells nobody, so each job watches for its end."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def remote_job(settings: Mapping[str, Any]) -> None:
    """One job of a cluster launcher, checked on the machine that runs it."""
    with requeuing():
        process.prepare()
        config = validate(settings)
        print(one_line(train_config(config, label=str(config.path))), flush=True)


def one_line(result: Result) -> str:
    unit = next(
        unit for unit in ("success", "error", "return") if result.summary.get(f"all_tasks_{unit}") is not None
    )
    names = [
        name
        for name in ("online", "current", "all_tasks", "held_out")
        if result.summary.get(f"{name}_{unit}") is not None
    ]
    scores = ", ".join(f"{name} {result.summary[f'{name}_{unit}']:.3f}" for name in names)
    return f"{result.run_dir}: {unit} {scores}" + (f"; report {result.report}" if result.report else "")
