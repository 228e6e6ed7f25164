"""The optima that `python -m trl_crl.optimum` saved, and which runs each is the optimum of."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trl_crl.report.labels import WORLD
from trl_crl.report.measures import MEASURES
from trl_crl.report.runs import ReportError, Run, Settings, read_file, settings_of
from trl_crl.runs.record import DamagedRunError


@dataclass(frozen=True, eq=False)
class Optimum:
    settings: Settings
    goals: np.ndarray
    errors: np.ndarray
    returns: np.ndarray

    def fits(self, run: Run) -> bool:
        goals = run.tasks.drop(columns="task").to_numpy()
        same_goals = goals.shape == self.goals.shape and np.allclose(goals, self.goals, 1e-3, 1e-6)
        return same_goals and _world(run.settings) == _world(self.settings)

    def scores(self, measures: Sequence[str] = MEASURES) -> np.ndarray:
        """In the order of `measures`. It is optimal on every task at all times."""
        values = {"worst_task_error": self.errors.max(), "worst_task_return": self.returns.min()}
        values |= {"forgetting": 0.0, "forgetting_return": 0.0}
        for unit, scores in (("error", self.errors), ("return", self.returns)):
            values |= {
                f"{when}_{unit}": scores.mean() for when in ("online", "current", "all_tasks", "next_task")
            }
        return np.array([values.get(name, np.nan) for name in measures])


def _world(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key.startswith(WORLD) and key != "env.backend"}


def load_optima(dirs: Sequence[Path]) -> Iterator[Optimum]:
    for path in (path for folder in dirs for path in sorted(folder.rglob("optimum-*.json"))):
        try:
            yield read_file(path, _parse)
        except DamagedRunError as error:
            raise ReportError(f"an optimum in {path.parent} is damaged: {error.cause}") from None


def optimum_of(runs: Sequence[Run], optima: Sequence[Optimum]) -> Optimum | None:
    return next((optimum for optimum in optima if all(map(optimum.fits, runs))), None)


def _parse(text: str) -> Optimum:
    record = json.loads(text)
    errors, returns = (
        np.array([row[unit] for row in record["scores"]], float) for unit in ("error", "return")
    )
    return Optimum(settings_of({"env": record["env"]}), np.array(record["goals"], float), errors, returns)
