"""Stopping politely."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from torchrl.checkpoint import StopOnSignal

from trl_crl.errors import Interrupted


class StopRequest(StopOnSignal):
    """Notes SIGINT or SIGTERM. Only a second Ctrl-C interrupts: schedulers often send SIGTERM twice."""

    _first = 0

    def __call__(self, signal_number: int, frame: Any) -> None:
        if not self.requested or signal_number == signal.SIGINT == self._first:
            self._first = signal_number
            super().__call__(signal_number, frame)

    def interruption(self, message: str) -> Interrupted:
        error = Interrupted(message)
        error.signal_name = self.signal_name
        return error


@contextmanager
def requeuing() -> Iterator[None]:
    """In a submitit job, SIGTERM ends in a requeue, after a save if the run is training.

    submitit itself ignores that signal, and takes a job that returns for one that is done.
    """
    bypass = signal.getsignal(signal.SIGTERM)
    submitit: Any = getattr(bypass, "__self__", None)
    is_job = hasattr(submitit, "checkpoint_and_try_requeue")
    if not is_job or threading.current_thread() is not threading.main_thread():
        yield
        return

    def requeue(*_: Any) -> NoReturn:
        signal.signal(signal.SIGTERM, bypass)
        if not _was_cancelled(submitit.env):
            submitit.checkpoint_and_try_requeue(signal.SIGTERM)
        sys.exit(Interrupted.exit_code)

    signal.signal(signal.SIGTERM, requeue)
    try:
        yield
    except Interrupted as stop:
        if stop.signal_name == "SIGTERM":
            print(stop, file=sys.stderr)
            requeue()
        raise
    finally:
        signal.signal(signal.SIGTERM, bypass)


def _was_cancelled(job: Any) -> bool:
    """scancel sends the same signal as a preemption."""
    from submitit import SlurmJob

    return job.cluster == "slurm" and SlurmJob.watcher.get_state(job.job_id, "force").startswith("CANCELLED")
