"""Runs many configs on this machine, each in a fresh process."""

import multiprocessing
import multiprocessing.connection
from collections import deque
from collections.abc import Mapping, Sequence
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from trl_crl import process
from trl_crl.api import Result, train_config
from trl_crl.config.schema import Config
from trl_crl.config.validation import validate
from trl_crl.errors import ConfigError, Interrupted, RunError
from trl_crl.training.signals import StopRequest


def sweep(configs: Sequence[Config]) -> None:
    """Finish every config that is not finished yet. A failure is reported at the end, and stops no other."""
    by_path = {config.path: config for config in configs}
    if clash := next((config.path for config in configs if by_path[config.path] != config), None):
        raise ConfigError(f"run_dir must differ between jobs, but several have {clash}.")
    workers = configs[0].workers or max(1, _cores() // max(config.threads for config in configs))
    print(f"{len(by_path)} runs, {min(workers, len(by_path))} at a time.", flush=True)
    # Each job forks from a server that has only done the imports: a clean start without their seconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["trl_crl.sweep"])
    waiting, failed = deque(by_path.values()), []
    running: dict[int, BaseProcess] = {}

    def stop_jobs(_: str) -> None:
        for job in running.values():
            job.terminate()

    with StopRequest(on_request=stop_jobs) as stop:
        while running or (waiting and not stop.requested):
            if waiting and len(running) < workers and not stop.requested:
                config = waiting.popleft()
                job = context.Process(target=_job, args=(config,), name=str(config.path))
                job.start()
                running[job.sentinel] = job
                if stop.requested:
                    job.terminate()
                continue
            for sentinel in multiprocessing.connection.wait(running):
                ended = running.pop(sentinel)  # type: ignore[arg-type]
                ended.join()
                if ended.exitcode:
                    failed.append(ended.name)
    if stop.requested:
        raise Interrupted("Sweep stopped. Run the same command to finish it.")
    if failed:
        raise RunError(f"{len(failed)} of {len(by_path)} runs failed: {', '.join(failed)}")


def _job(config: Config) -> None:
    process.prepare()
    with process.exit_on_user_error(f"{config.path}: "):
        print(one_line(train_config(config, in_sweep=True)), flush=True)


def remote_job(settings: Mapping[str, Any]) -> None:
    """One job of a cluster launcher, checked on the machine that runs it."""
    process.prepare()
    print(one_line(train_config(validate(settings), in_sweep=True)), flush=True)


def one_line(result: Result) -> str:
    unit = "return" if result.summary["online_error"] is None else "error"
    scores = ", ".join(
        f"{name} {result.summary[f'{name}_{unit}']:.3f}" for name in ("online", "current", "all_tasks")
    )
    return f"{result.run_dir}: {unit} {scores}" + (f"; report {result.report}" if result.report else "")


def _cores() -> int:
    own = psutil.Process()
    return len(own.cpu_affinity()) if hasattr(own, "cpu_affinity") else multiprocessing.cpu_count()
