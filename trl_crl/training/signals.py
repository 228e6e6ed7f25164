"""Stopping politely."""

import signal
from typing import Any

from torchrl.checkpoint import StopOnSignal


class StopRequest(StopOnSignal):
    """Notes SIGINT or SIGTERM. Only a second Ctrl-C interrupts: schedulers often send SIGTERM twice."""

    _first = 0

    def __call__(self, signal_number: int, frame: Any) -> None:
        if not self.requested or signal_number == signal.SIGINT == self._first:
            self._first = signal_number
            super().__call__(signal_number, frame)
