"""Evaluates an agent as it trains, and writes the results to its run directory."""

import bisect
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from trl_crl.agents import Agent, Policy
from trl_crl.envs import GoalEnv, Schedule, TaskEnv
from trl_crl.evaluation import Diagnostics, continual_measures, evaluate
from trl_crl.evaluation.diagnostics import DRIFTS, LEVELS
from trl_crl.evaluation.evaluator import OWN_COLUMNS, Row, Scores
from trl_crl.evaluation.measures import mean
from trl_crl.evaluation.plasticity import dormant_share
from trl_crl.runs.directory import RunDirectory
from trl_crl.training.clock import Clock


class Assessor:
    """Evaluates after every `every` tasks and after the last.

    It plays `episodes` of each task, or else gives each an equal share of `env`. The `held_out` goals,
    on which nothing trains, have a table and measures of their own. The task in training is also
    evaluated `within_task` times in each block. Given the `agent`, it counts its actor's dormant units.
    """

    def __init__(
        self,
        policy: Policy,
        env: TaskEnv,
        schedule: Schedule,
        run: RunDirectory,
        diagnostics: Diagnostics | None = None,
        every: int = 1,
        seed: int = 0,
        episodes: int | None = None,
        held_out: Sequence[Tensor] = (),
        within_task: int = 0,
        agent: Agent | None = None,
    ) -> None:
        self._policy, self._env, self._schedule, self._run = policy, env, schedule, run
        self.diagnostics, self._seed, self._held_out = diagnostics, seed, list(held_out)
        self._within_task, self._agent = within_task, agent
        last = len(schedule.order) - 1
        self._blocks = [*range(every - 1, last, every), last]
        self._episodes, self._closing = episodes, ExitStack()
        self._closing.callback(env.close)
        if diagnostics:
            self._closing.callback(diagnostics.close)

    def close(self) -> None:
        """Close its env and that of the diagnostics, once."""
        self._closing.close()

    def is_due(self, clock: Clock) -> bool:
        return clock.at_boundary and clock.block - 1 in self._blocks

    def follow(self, clock: Clock, before: int) -> dict[str, float]:
        """Evaluate the task in training, if the clock has passed one of its marks since position `before`."""
        block = bisect.bisect(clock.ends, before)
        budget, end = clock.budgets[block], clock.ends[block]
        passed, reached = (
            (min(at, end) - end) * self._within_task // budget for at in (before, clock.position)
        )
        if passed == reached:
            return {}
        task = self._schedule.order[block]
        episodes = self._episodes or self._env.batch_size[0]
        scores = self._scored(self._schedule.goals[task : task + 1], episodes)
        (row,) = _table(scores, clock)
        # A long round passes several marks, and each has an equal share in the area under the curve.
        self._run.append("within_task", [row | {"task": task, "block": block}] * (reached - passed))
        return {f"current_{unit}": value for unit, value in scores.rows()[0].items() if value is not None}

    def assess(self, clock: Clock) -> dict[str, float]:
        """Record the scores on every task and the diagnostics, and return the headline figures."""
        run, schedule, episode = self._run, self._schedule, clock.episode
        scores = self._scored(schedule.goals, self._episodes)
        rows = scores.rows()
        run.append("evaluation", _table(scores, clock))
        figures = {f"current_{unit}": value for unit, value in rows[schedule.order[clock.block - 1]].items()}
        figures |= _means("all_tasks", rows)
        for task, row in enumerate(rows):
            figures |= {f"{unit}/task_{task}": row.get(unit) for unit in ("error", "return", "success")}
        if self._agent:
            figures["dormant_share"] = dormant_share(self._agent, scores.rollout)
            run.append("plasticity", [{"episode": episode, "dormant_share": figures["dormant_share"]}])
        if self._held_out:
            goals = torch.stack(self._held_out)
            unseen = self._scored(goals, len(scores.rollout) // len(rows))
            named = zip(_table(unseen, clock), _by_task("goal", goals.tolist()), strict=True)
            run.append("held_out", (row | goal for row, goal in named))
            figures |= _means("held_out", unseen.rows())
        if self.diagnostics:
            diagnosis, means = self.diagnostics(episode)
            figures |= diagnosis
            run.append("diagnostics", [{"episode": episode, **diagnosis}])
            run.append("embeddings", ({"episode": episode, **row} for row in _by_task("z", means.tolist())))
        if clock.finished and isinstance(env := self._env.untransformed, GoalEnv):
            paths = env.position(scores.raw_observations[:: len(scores.rollout) // len(rows)])
            run.append(
                "trajectories",
                (
                    {"task": task, "step": step, "x": x, "y": y}
                    for task, path in enumerate(paths.tolist())
                    for step, (x, y) in enumerate(path)
                ),
            )
        return {name: value for name, value in figures.items() if value is not None}

    def _scored(self, goals: Tensor, episodes: int | None) -> Scores:
        # One seed, so that every evaluation meets the same starts.
        return evaluate(self._env, self._policy, goals, seed=self._seed, episodes=episodes)

    def record_tasks(self) -> None:
        self._run.append("tasks", _by_task("goal", self._schedule.goals.tolist()))

    def summary(self, clock: Clock) -> dict[str, float | None]:
        """The measures of a finished run, from its tables."""
        schedule, tasks = self._schedule, len(self._schedule.goals)
        episodes, evaluation = self._run.table("episodes"), self._run.table("evaluation")
        summary: dict[str, float | None] = {}
        positions = evaluation["env_steps" if clock.unit == "step" else "episode"]
        times, rows = np.unique(positions, return_inverse=True)
        blocks = (np.searchsorted(clock.ends, times, "right") - 1).tolist()
        for unit in ("error", "return", *(name for name in evaluation if name not in OWN_COLUMNS)):
            summary[f"online_{unit}"] = mean(_filled(episodes.get(unit, np.zeros(0))))
            matrix = np.ma.masked_all((len(times), tasks))
            matrix[rows, evaluation["task"].astype(int)] = evaluation[unit]
            if (
                unit in OWN_COLUMNS or not np.isnan(evaluation[unit]).any()
            ):  # An env may give one only at times.
                summary |= continual_measures(matrix, blocks, schedule.order, unit)
            if self._held_out:
                last = self._run.table("held_out").get(unit, np.zeros(0))[-len(self._held_out) :]
                summary[f"held_out_{unit}"] = mean(_filled(last))
        if self._agent:
            summary["dormant_share"] = mean(_filled(self._run.table("plasticity")["dormant_share"][-1:]))
        summary |= dict.fromkeys(LEVELS + DRIFTS)
        if self.diagnostics:
            diagnoses = self._run.table("diagnostics")
            summary |= {name: mean(_filled(diagnoses.get(name, np.zeros(0))[-1:])) for name in LEVELS}
            summary |= {name: mean(_filled(diagnoses[name])) for name in DRIFTS}
        return summary


def _table(scores: Scores, clock: Clock) -> list[Row]:
    lengths = scores.lengths.view(len(scores.returns), -1).double().mean(1).tolist()
    return [
        {"episode": clock.episode, "task": task, **row, "length": lengths[task], "env_steps": clock.steps}
        for task, row in enumerate(scores.rows())
    ]


def _means(name: str, rows: list[Row]) -> Row:
    return {f"{name}_{unit}": mean([row[unit] for row in rows]) for unit in rows[0]}


def _filled(column: np.ndarray) -> np.ndarray:
    """Without the empty cells, where a diagnostic had no value yet."""
    return column[~np.isnan(column)]


def _by_task(name: str, vectors: list[list[float]]) -> list[dict[str, float]]:
    return [
        {"task": task, **{f"{name}_{i}": value for i, value in enumerate(vector)}}
        for task, vector in enumerate(vectors)
    ]
