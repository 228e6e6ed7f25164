"""Forward transfer, as Continual World defines it (Wołczyk et al., 2021)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trl_crl.report.labels import WORLD
from trl_crl.report.runs import Run

# What must match between a run and its reference, besides their world and their tasks.
BUDGET = ("schedule.steps_per_task", "schedule.episodes_per_task", "evaluation.within_task")


def with_forward_transfer(runs: Sequence[Run]) -> list[Run]:
    """The runs, with "forward_transfer" in the summary of each whose tasks were all run from scratch.

    It is the mean over blocks of (AUC − AUC from scratch) / (1 − AUC from scratch), where the AUC is the mean
    success of the evaluations within a block. A task that succeeds from scratch throughout is left out.
    """
    scratch = defaultdict(list)
    for run in filter(_has_curves, runs):
        for task, area in _areas(run) if run.from_scratch else ():
            scratch[_problem(run), task].append(area)

    def completed(run: Run) -> Run:
        pairs = [(area, scratch.get((_problem(run), task))) for task, area in _areas(run)]
        if not all(references for _, references in pairs):
            return run
        means = [(area, np.mean(references)) for area, references in pairs]  # type: ignore[arg-type]
        gains = [(area - alone) / (1 - alone) for area, alone in means if alone < 1]
        transfer = {"forward_transfer": float(np.mean(gains))} if gains else {}
        return replace(run, summary=(run.summary or {}) | transfer)

    return [completed(run) if _has_curves(run) and not run.from_scratch else run for run in runs]


def _has_curves(run: Run) -> bool:
    return run.finished and "success" in run.within_task


def _areas(run: Run) -> list[tuple[float, float]]:
    """Each block's task, and its area under the curve."""
    return [
        (task, area)
        for (_, task), area in run.within_task.groupby(["block", "task"])["success"].mean().items()
    ]


def _problem(run: Run) -> frozenset:
    world = {key: value for key, value in run.settings.items() if key.startswith(WORLD) or key in BUDGET}
    tasks = {"goals": run.tasks.to_numpy().tobytes(), "listed": run.settings.get("schedule.tasks")}
    return frozenset((world | tasks).items())
