"""Processes that each step a share of a batch's Gymnasium envs."""

import multiprocessing
import random
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from trl_crl.envs.boundary import Fault
from trl_crl.errors import RunError

Calls = Mapping[int, Sequence[Any]]  # The arguments for each of some adapters, by its row.


def call_each(adapters: Sequence[Any], method: str, calls: Calls) -> dict[int, Any]:
    results = {}
    for row, arguments in calls.items():
        try:
            results[row] = getattr(adapters[row], method)(*arguments)
        except Fault as fault:
            raise Fault(str(fault), row) from None
    return results


class Crew:
    """Shares `adapters` out among this process and `count` - 1 forks of it, which end when it does."""

    def __init__(self, adapters: Sequence[Any], count: int) -> None:
        self._adapters, self._helpers = adapters, []
        for _ in range(min(count, len(adapters)) - 1):
            ours, theirs = multiprocessing.Pipe()
            helper = multiprocessing.get_context("fork").Process(
                target=_serve, args=(adapters, theirs, ours), daemon=True
            )
            helper.start()
            theirs.close()
            self._helpers.append((helper, ours))

    def call(self, method: str, calls: Calls) -> dict[int, Any]:
        if not self._helpers:
            return call_each(self._adapters, method, calls)
        count = len(self._helpers) + 1
        own, *shares = ({row: calls[row] for row in calls if row % count == place} for place in range(count))
        try:
            for (_, pipe), share in zip(self._helpers, shares, strict=True):
                pipe.send((method, share))
            answers = [_outcome(self._adapters, method, own), *(pipe.recv() for _, pipe in self._helpers)]
        except EOFError, ConnectionError:
            raise RunError(
                "A process that stepped the env has died. threads=1 steps it in this one."
            ) from None
        results: dict[int, Any] = {}
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
            results |= answer
        return results

    def close(self) -> None:
        for helper, pipe in self._helpers:
            with suppress(ConnectionError):
                pipe.send(None)
            helper.join()
            pipe.close()
        self._helpers = []


def _outcome(adapters: Sequence[Any], method: str, calls: Calls) -> dict[int, Any] | Exception:
    try:
        return call_each(adapters, method, calls)
    except Exception as error:
        return error


def _serve(adapters: Sequence[Any], pipe: Connection, other_end: Connection) -> None:
    other_end.close()
    for stop in (signal.SIGINT, signal.SIGTERM):  # The run first finishes its round, and saves.
        signal.signal(stop, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        while request := pipe.recv():
            method, calls = request
            if method == "restart" and calls:  # The run cannot reach this process's global generators.
                seed = next(iter(calls.values()))[0]
                random.seed(seed)
                np.random.seed(seed)
            pipe.send(_outcome(adapters, method, calls))
