"""The training loop. It knows no algorithm, and running it again resumes it."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from torch import Tensor

from trl_crl.errors import ConfigError, RunError
from trl_crl.evaluation.evaluator import Row
from trl_crl.evaluation.measures import mean
from trl_crl.hardware import describe
from trl_crl.randomness import seeded
from trl_crl.runs.directory import RunDirectory
from trl_crl.runs.monitors import Monitor
from trl_crl.training.assessor import Assessor
from trl_crl.training.clock import Clock
from trl_crl.training.collector import EpisodeCollector
from trl_crl.training.learner import Learner
from trl_crl.training.signals import StopRequest

# Saves are spaced out to keep them under this share of the time.
SAVING_SHARE = 0.02
WARMUP_SHARE = 0.1  # The most of a run that goes by before its first update.
COUNTS = ("episode", "task", "env_steps")
log = logging.getLogger(__name__)


class Trainer:
    """Alternates a round of episodes with the updates that they have earned, by their number and their steps.

    `seeds` are for the envs, and for the global generators while the learner's parts run. Updates wait
    until there are `warmup_steps` to learn from, and then catch up. In the last share of the run, `cooldown`,
    the learning rates fall steadily to 0.
    """

    def __init__(
        self,
        collector: EpisodeCollector,
        clock: Clock,
        learner: Learner,
        assessor: Assessor,
        run: RunDirectory,
        *,
        updates_per_episode: float = 0.0,
        updates_per_step: float = 0.0,
        warmup_steps: int = 0,
        cooldown: float = 0.0,
        monitors: Sequence[Monitor] = (),
        checkpoint_seconds: float = 30.0,
        seeds: tuple[int, int] = (0, 1),
    ) -> None:
        self.collector, self.clock, self.learner, self.assessor, self.run = (
            collector,
            clock,
            learner,
            assessor,
            run,
        )
        self._ratios, self._monitors = (updates_per_episode, updates_per_step), monitors
        self._warmup_steps, self._cooldown = warmup_steps, cooldown
        self._checkpoint_seconds, (self._env_seed, self._part_seed) = checkpoint_seconds, seeds
        self._told = [part for part in learner.parts.values() if part.sees_boundaries or part.sees_tasks]
        self._sees_tasks = any(part.sees_tasks for part in self._told)
        self.updates, self._cold = 0, True
        self.seconds: dict[str, float] = defaultdict(float)

    @property
    def episode(self) -> int:
        return self.clock.episode

    def train(self, begin: Callable[[Trainer], None] | None = None) -> dict[str, Any]:
        """Train to the end of the schedule, from the last checkpoint if there is one, and close the envs.

        With no checkpoint, `begin` may first give it what another run has learned. Returns the summary.
        """
        with closing(self), StopRequest() as stop, ExitStack() as monitoring:
            self._resume(begin)
            next_save = time.monotonic() + self._checkpoint_seconds
            for monitor in self._monitors:
                monitoring.callback(monitor.close)
                monitor.start(self.clock.position)
            while not self.clock.finished:
                try:
                    self.advance()
                except Exception:
                    if not stop.requested:  # Ctrl-C also reaches a running C++ compiler, and fails it.
                        raise
                    raise stop.interruption("Stopped. Run the same command to resume.") from None
                began = time.monotonic()
                if began >= next_save or stop.requested or self.clock.finished:
                    with self._timed("saving"):
                        self.save()
                    pause = (time.monotonic() - began) / SAVING_SHARE if self._checkpoint_seconds else 0
                    next_save = time.monotonic() + max(self._checkpoint_seconds, pause)
                if stop.requested and not self.clock.finished:
                    raise stop.interruption(
                        f"Saved at episode {self.episode}. Run the same command to resume."
                    )
            return self._finish()

    def advance(self) -> None:
        """One round: collect, update, log, and evaluate if that is due."""
        # The first round traces and compiles, which would swamp the other timings.
        first, self._cold, before = self._cold, False, self.clock.position
        if self._cooldown:
            self.learner.scale_rates(min(1, (1 - before / self.clock.ends[-1]) / self._cooldown))
        with seeded(self._part_seed + self.episode):
            with self._timed("first_round" if first else "collection"):
                slots, rows = self.collect()
            with self._timed("first_round" if first else "updates"):
                losses = self._update()
                for part in self.learner.parts.values():
                    task_ends = self.clock.at_boundary and part in self._told
                    part.after_round(self.learner.agent, self.learner.buffer, slots, task_ends)
        with self._timed("logging"):
            self.run.append("episodes", rows)
            if losses:
                self.run.append("losses", [{"episode": self.episode, "updates": self.updates, **losses}])
            self._announce(
                "train", {name: mean([row[name] for row in rows]) for name in rows[0] if name not in COUNTS}
            )
            self._announce("losses", losses)
        with self._timed("evaluation"):
            self._announce("within_task", self.assessor.follow(self.clock, before))
            if self.assessor.is_due(self.clock):
                self._announce("evaluation", self.assessor.assess(self.clock))

    def collect(self) -> tuple[Tensor, list[Row]]:
        """Store a round of episodes. Returns their slots, and their rows of episodes.csv."""
        tasks, goals = self.clock.upcoming(self.collector.size)
        if self._sees_tasks and set(tasks) != {self.clock.schedule.order[self.clock.block]}:
            raise ConfigError("A part that sees tasks is told each one's start, so they must come in blocks.")
        for part in self._told if self.clock.at_boundary else ():
            part.before_task(self.learner.agent, tasks[0] if part.sees_tasks else None)
        episodes, scores = self.collector(goals, self._env_seed + self.episode)
        for part in self.learner.parts.values():
            part.before_storing(episodes)
        counts = self.clock.advance([int(score["length"] or 0) for score in scores])
        rows = [
            {"episode": episode, "task": task, **score, "env_steps": steps}
            for task, score, (episode, steps) in zip(tasks, scores, counts, strict=True)
        ]
        return self.learner.buffer.extend(episodes), rows

    def save(self) -> None:
        """Write a checkpoint, and add to the journal the episodes and rows that are new since the last."""
        replay, diagnostics = self.learner.buffer.snapshot(changes_only=True), self.assessor.diagnostics
        (episodes,) = replay.pop("episodes")
        state = {
            "clock": self.clock.state_dict(),
            "updates": self.updates,
            "seconds": dict(self.seconds),
            "learner": self.learner.state_dict(),
            "collector": self.collector.attributes.state_dict(),
            "replay": replay,
            "diagnostics": diagnostics.state_dict() if diagnostics else None,
        }
        self.run.record_late_imports()
        additions = {"episodes": episodes, "tables": self.run.new_rows()}
        self.run.checkpoints.save(self.episode, state, additions)

    def close(self) -> None:
        with closing(self.assessor):
            self.collector.close()

    def _resume(self, begin: Callable[[Trainer], None] | None) -> None:
        self.run.checkpoints.check_writable()
        if (state := self.run.checkpoints.load()) is None:
            self.run.restore_tables([])
        else:
            self.run.note_other_code()
            try:
                self.load(state)
            except (ValueError, LookupError, RuntimeError) as error:
                if isinstance(error, RunError):
                    raise
                cause = " ".join(str(error).split())[:200]
                raise RunError(
                    f"{self.run.path}: its checkpoint does not fit its config.yaml or its code: {cause}"
                ) from error
            log.info("Resuming %s after episode %d.", self.run.path, self.episode)
        machine: dict[str, Any] = {"precision": self.learner.precision, "compiled": self.learner.compiled}
        machine["hardware"] = describe(self.learner.generator.device)
        told = "tasks" if self._sees_tasks else "boundaries" if self._told else None
        self.run.record_launch(self.episode, machine, told)
        if state is None:
            if begin:
                begin(self)
            self.assessor.record_tasks()

    def load(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint and its journal."""
        self.clock.load_state_dict(state["clock"])
        self.updates = state["updates"]
        self.seconds.update(state["seconds"])
        self.learner.load_state_dict(state["learner"])
        self.collector.attributes.load_state_dict(state["collector"], self.learner.generator.device)
        self.learner.buffer.restore(state["replay"] | {"episodes": state["journal"]["episodes"]})
        if self.assessor.diagnostics:
            self.assessor.diagnostics.load_state_dict(state["diagnostics"])
        self.run.restore_tables(state["journal"]["tables"])

    def _update(self) -> dict[str, float]:
        per_episode, per_step = self._ratios
        due = math.floor(self.episode * per_episode + (self.clock.steps or 0) * per_step) - self.updates
        if due == 0 or (
            (self.clock.steps or 0) < self._warmup_steps
            and self.clock.position < WARMUP_SHARE * self.clock.ends[-1]
        ):
            return {}
        terms = self.learner.update(due)
        self.updates += due
        if broken := self.learner.non_finite(terms):
            raise RunError(
                f"Stopped: {', '.join(broken)} became non-finite at episode {self.episode}. "
                f"The last good checkpoint, if any, is in {self.run.checkpoints.folder}."
            )
        return {name: float(values.mean()) for name, values in terms.items()}

    def _finish(self) -> dict[str, Any]:
        for name, mitigation in self.learner.mitigations.items():
            if cause := mitigation.why_idle():
                log.warning("%s: mitigation.%s had no effect, since %s.", self.run.path, name, cause)
        counts = {"episodes": self.episode, "env_steps": self.clock.steps, "updates": self.updates}
        summary = {**self.assessor.summary(self.clock), **counts}
        self.run.write_json("timings.json", self.seconds)
        self.run.finish(summary)
        return summary

    def _announce(self, group: str, values: Mapping[str, float | None]) -> None:
        known = {f"{group}/{name}": value for name, value in values.items() if value is not None}
        for monitor in self._monitors if known else ():
            monitor.record(self.clock.position, known)

    @contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - began
