"""Times one contender at one piece of work, and lays all the results side by side."""

import os
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

import psutil
import torch

from trl_crl.hardware import describe

OURS = "trl_crl"
OURS_FP32 = "trl_crl fp32"


@dataclass(frozen=True)
class Figure:
    """A contender's throughput or, without a contender, a measurement that stands alone.

    Any `text` is shown in its place.
    """

    work: str
    contender: str | None
    value: float
    unit: str
    text: str = ""


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Pin every thread and every new process: the one limit that torch, XLA and envpool all obey."""
    allowed = os.sched_getaffinity(0)

    def pin(cores: set[int]) -> None:
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)

    pin(set(sorted(allowed)[:count]))
    try:
        yield
    finally:
        pin(allowed)


class Race:
    def __init__(self, benchmark: Any, figures: list[Figure]) -> None:
        self._benchmark, self._figures = benchmark, figures

    def __call__(
        self,
        work: str,
        contender: str,
        call: Callable[[], Any],
        amount: float,
        unit: str,
        *,
        cores: int = 1,
        rounds: int = 7,
    ) -> Any:
        """Time `call`, which does `amount` of `unit`, and enter its throughput."""
        self._benchmark.group = work
        result = self.time(call, cores=cores, rounds=rounds)
        self.record(Figure(work, contender, amount / self.seconds, f"{unit}/s"))
        return result

    def time(self, call: Callable[[], Any], *, cores: int = 1, rounds: int = 1) -> Any:
        """With several rounds, two more come first as a warm-up."""

        def finished() -> Any:
            result = call()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            return result

        with on_cores(cores):
            return self._benchmark.pedantic(finished, rounds=rounds, warmup_rounds=2 if rounds > 1 else 0)

    @property
    def seconds(self) -> float:
        return self._benchmark.stats["median"]

    def in_turns(
        self, work: str, calls: Mapping[str, tuple[Callable[[], Any], float]], unit: str, **options: int
    ) -> None:
        """Time contenders' calls, each with its amount, turn about: a noisy neighbour then slows them all."""
        seconds: dict[str, list[float]] = {contender: [] for contender in calls}

        def round_of_all() -> None:
            for contender, (call, _) in calls.items():
                seconds[contender].append(timeit.timeit(call, "gc.enable()", number=1))

        self._benchmark.group = work
        self.time(round_of_all, **options)
        for contender, (_, amount) in calls.items():
            self.record(Figure(work, contender, amount / median(seconds[contender][2:]), f"{unit}/s"))

    def note(self, what: str, value: float, unit: str) -> None:
        self.record(Figure(what, None, value, unit))

    def record(self, figure: Figure) -> None:
        self._figures.append(figure)
        self._benchmark.extra_info.setdefault("figures", []).append(asdict(figure))


def table(figures: list[Figure]) -> str:
    """Markdown. A contender with several entries, named "peer: configuration", gets its best."""
    lines = [
        describe(torch.device("cpu")),
        "",
        "| Work | trl_crl | Others (our speed over theirs) |",
        "|---|---|---|",
    ]
    for work, unit in dict.fromkeys((figure.work, figure.unit) for figure in figures):
        best: dict[str, Figure] = {}
        for figure in figures:
            name = (figure.contender or OURS).partition(":")[0]
            if figure.work == work and figure.value >= best.get(name, figure).value:
                best[name] = figure
        ours, fp32 = best.pop(OURS, None), best.pop(OURS_FP32, None)
        others = []
        for name, other in best.items():
            beside = f", fp32 {fp32.value / other.value:.2f}×" if fp32 else ""
            ratio = f" (**{ours.value / other.value:.2f}×**{beside})" if ours else ""
            others.append(f"{name} {_shown(other)}{ratio}")
        lines.append(f"| {work} | {f'{_shown(ours)} {unit}'.strip() if ours else ''} | {'; '.join(others)} |")
    return "\n".join(lines)


def _shown(figure: Figure) -> str:
    if figure.text:
        return figure.text
    value = figure.value
    return f"{float(f'{value:.3g}'):,g}" if value < 1e6 else f"{value / 1e6:.3g} M"
