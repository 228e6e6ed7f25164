"""The training loop. It knows no algorithm, and running it again resumes it."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from trl_crl.agents import Exploration, Policy
from trl_crl.envs import Schedule, TaskEnv
from trl_crl.errors import RunError
from trl_crl.evaluation import evaluate
from trl_crl.evaluation.evaluator import Row
from trl_crl.evaluation.measures import mean
from trl_crl.hardware import describe
from trl_crl.runs.directory import RunDirectory
from trl_crl.runs.monitors import Monitor
from trl_crl.training.assessor import Assessor
from trl_crl.training.learner import Learner
from trl_crl.training.signals import StopRequest

STORED_KEYS = (
    "observation",
    "action",
    "task",
    "mask",
    ("next", "observation"),
    ("next", "reward"),
    ("next", "terminated"),
)
# As the replay grows, saves are spaced out to keep them under this share of the time.
SAVING_SHARE = 0.02
log = logging.getLogger(__name__)


class Trainer:
    """Alternates one episode in each env with the updates that those episodes have earned."""

    def __init__(
        self,
        env: TaskEnv,
        schedule: Schedule,
        learner: Learner,
        assessor: Assessor,
        run: RunDirectory,
        *,
        updates_per_episode: float,
        exploration: Exploration | None = None,
        monitors: Sequence[Monitor] = (),
        checkpoint_seconds: float = 30.0,
        seed: int = 0,
    ) -> None:
        self.env, self.schedule, self.learner, self.assessor, self.run = env, schedule, learner, assessor, run
        self.exploration = exploration or Exploration()
        self.policy = Policy(learner.agent, generator=learner.generator, compile=learner.compiled)
        self._updates_per_episode, self._monitors = updates_per_episode, monitors
        self._checkpoint_seconds, self._seed = checkpoint_seconds, seed
        self.episode = self.updates = 0
        self._cold = True
        self.seconds: dict[str, float] = defaultdict(float)

    def train(self) -> dict[str, Any]:
        """Train to the end of the schedule, from the last checkpoint if there is one. Returns the summary."""
        self._resume()
        next_save = time.monotonic() + self._checkpoint_seconds
        with StopRequest() as stop, ExitStack() as closing:
            for monitor in self._monitors:
                closing.callback(monitor.close)
                monitor.start(self.episode)
            while self.episode < self.schedule.episodes:
                try:
                    self.advance()
                except Exception:
                    if not stop.requested:  # Ctrl-C also reaches a running C++ compiler, and fails it.
                        raise
                    raise stop.interruption("Stopped. Run the same command to resume.") from None
                began = time.monotonic()
                if began >= next_save or stop.requested or self.episode == self.schedule.episodes:
                    with self._timed("saving"):
                        self.run.record_late_imports()
                        self.run.checkpoints.save(self.episode, self.state_dict())
                    pause = (time.monotonic() - began) / SAVING_SHARE if self._checkpoint_seconds else 0
                    next_save = time.monotonic() + max(self._checkpoint_seconds, pause)
                if stop.requested and self.episode < self.schedule.episodes:
                    raise stop.interruption(
                        f"Saved at episode {self.episode}. Run the same command to resume."
                    )
            summary = {**self.assessor.summary(), "episodes": self.episode, "updates": self.updates}
            self.run.write_json("timings.json", self.seconds)
            self.run.finish(summary)
        return summary

    def advance(self) -> None:
        """One round: collect, update, log, and evaluate if that is due."""
        # The first round traces and compiles, which would swamp the other timings.
        first, self._cold = self._cold, False
        with self._timed("first_round" if first else "collection"):
            slots, rows = self.collect()
        with self._timed("first_round" if first else "updates"):
            losses = self._update()
            self._consolidate(slots)
        with self._timed("logging"):
            start = self.episode - len(rows) + 1
            self.run.append(
                "episodes",
                (
                    {"episode": episode, "task": self.schedule.task(episode - 1), **row}
                    for episode, row in enumerate(rows, start)
                ),
            )
            if losses:
                self.run.append("losses", [{"episode": self.episode, "updates": self.updates, **losses}])
            self._announce("train", {name: mean([row[name] for row in rows]) for name in rows[0]})
            self._announce("losses", losses)
        if self.assessor.is_due(self.episode):
            with self._timed("evaluation"):
                self._announce("evaluation", self.assessor.assess(self.episode))

    def collect(self) -> tuple[Tensor, list[Row]]:
        """Store an episode from each env, or as many as the block has left. Returns (slots, scores)."""
        num_envs, per_task = self.env.batch_size[0], self.schedule.episodes_per_task
        count = min(num_envs, per_task - self.episode % per_task)
        goals = [self.schedule.goal(self.episode + min(env, count - 1)) for env in range(num_envs)]
        self.exploration.begin(num_envs, self.learner.agent.actions, self.learner.generator)
        scores = evaluate(
            self.env,
            lambda step: self.exploration(self.policy(step)),
            torch.stack(goals),
            explore=True,
            seed=self._seed + self.episode,  # A resumed run then needs none of the envs' state.
        )
        episodes = scores.rollout.select(*STORED_KEYS, strict=False)[:count]
        self.learner.agent.observe(episodes)
        for mitigation in self.learner.mitigations.values():
            mitigation.before_storing(episodes)
        self.episode += count
        return self.learner.buffer.extend(episodes), scores.rows()[:count]

    def _consolidate(self, slots: Tensor) -> None:
        learner, task_ends = self.learner, self.episode % self.schedule.episodes_per_task == 0
        for mitigation in learner.mitigations.values():
            mitigation.after_round(
                learner.agent, learner.buffer, slots, task_ends and mitigation.sees_boundaries
            )

    def _update(self) -> dict[str, float]:
        due = math.floor(self.episode * self._updates_per_episode) - self.updates
        if due == 0:
            return {}
        terms = self.learner.update(due)
        self.updates += due
        finite = {name: values.isfinite() for name, values in terms.items()}
        if broken := [name for name in finite if not finite[name].all()]:
            # Whatever fails first soon takes the other terms with it.
            onset = {name: int(finite[name].byte().argmin()) for name in broken}
            broken = [name for name in broken if onset[name] == min(onset.values())]
        elif not all(part.isfinite().all() for part in self.learner.state.values()):
            broken = ["the gradient"]
        if broken:
            raise RunError(
                f"Stopped: {', '.join(broken)} became non-finite at episode {self.episode}. "
                f"The last good checkpoint, if any, is in {self.run.checkpoints.folder}."
            )
        return {name: float(values.mean()) for name, values in terms.items()}

    def _announce(self, group: str, values: Mapping[str, float | None]) -> None:
        known = {f"{group}/{name}": value for name, value in values.items() if value is not None}
        for monitor in self._monitors:
            monitor.record(self.episode, known)

    @contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - began

    def _resume(self) -> None:
        self.run.checkpoints.writable_folder()
        if (state := self.run.checkpoints.load()) is not None:
            self.run.note_other_code()
            try:
                self.load_state_dict(state)
            except RunError:
                raise
            except (ValueError, LookupError, RuntimeError) as error:
                cause = " ".join(str(error).split())[:200]
                raise RunError(
                    f"{self.run.path}: its checkpoint does not fit its config.yaml or its code: {cause}"
                ) from error
            log.info("Resuming %s after episode %d.", self.run.path, self.episode)
        else:
            self.run.restore_tables({})
            self.assessor.record_tasks()
        machine = {"precision": self.learner.precision, "compiled": self.learner.compiled}
        self.run.record_launch(self.episode, {**machine, "hardware": describe(self.env.device)})

    def state_dict(self) -> dict[str, Any]:
        diagnostics = self.assessor.diagnostics
        return {
            "episode": self.episode,
            "updates": self.updates,
            "seconds": dict(self.seconds),
            "learner": self.learner.state_dict(),
            "replay": self.learner.buffer.snapshot(),
            "diagnostics": diagnostics.state_dict() if diagnostics else None,
            "tables": self.run.tables(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.episode, self.updates = state["episode"], state["updates"]
        self.seconds.update(state["seconds"])
        self.learner.load_state_dict(state["learner"])
        self.learner.buffer.restore(state["replay"])
        if self.assessor.diagnostics:
            self.assessor.diagnostics.load_state_dict(state["diagnostics"])
        self.run.restore_tables(state["tables"])
