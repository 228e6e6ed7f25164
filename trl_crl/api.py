"""Training, loading and evaluating from Python."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from trl_crl.agents import Agent, Controller, Policy
from trl_crl.config import builders, problem
from trl_crl.config.inheritance import inherit
from trl_crl.config.overrides import compose
from trl_crl.config.schema import Config
from trl_crl.config.validation import check_device, check_goals, parse, validate
from trl_crl.envs import GoalEnv, TaskEnv, rotate
from trl_crl.errors import ConfigError, RunError
from trl_crl.evaluation import evaluate
from trl_crl.evaluation.evaluator import Row
from trl_crl.runs.directory import RunDirectory
from trl_crl.runs.files import append_rows, inside, vacated, writing
from trl_crl.training.learner import restore_agent
from trl_crl.training.signals import requeuing

__all__ = ["Result", "SavedRun", "evaluate_run", "load_policy", "load_run", "train"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """A finished run: its directory, its summary.json, and its report's page if it has one."""

    run_dir: Path
    summary: dict[str, Any]
    report: Path | None


@dataclass(frozen=True)
class SavedRun:
    """A run's config, and its agent after `episode` training episodes."""

    path: Path
    config: Config
    agent: Agent
    episode: int

    def make_env(self, num_envs: int = 1) -> TaskEnv:
        """A batch of the env that it trained in."""
        return problem.make_env(self.config, num_envs)

    def controller(self, *, compile: bool = False) -> Controller:
        """The agent with a memory of its own, for one loop over a single env."""
        with closing(self.make_env()) as env:
            return Controller(self.agent, env, problem.listed_tasks(self.config), compile=compile)

    @cached_property
    def predict(self) -> Callable[..., Any]:
        """`predict(observation, reward)` of one `controller`."""
        return self.controller().predict


def train(*overrides: str) -> Result:
    """Run, resume or skip one run, as `python -m trl_crl.train` does with these arguments."""
    return train_config(validate(compose(*overrides)))


def train_config(config: Config, *, label: str = "") -> Result:
    """In a sweep, `label` starts each line of its progress."""
    run = RunDirectory(config.path)
    page = run.path / "report" / "index.html"
    gpu = torch.cuda.device(-1 if config.device == "cpu" else config.device)
    with requeuing(), run.claim(config.plain()), _threads(config.threads), gpu:
        reports = config.report and not (run.finished and page.exists())
        if reports:
            inside(run.path, "report")
        if run.finished:
            log.info("%s has already finished: nothing to do.", run.path)
            run.note_other_code()
        else:
            builders.make_trainer(config, label=label).train(partial(inherit, config))
        summary = run.summary()
        if reports:
            from trl_crl.report import write_report  # Its imports would delay the first update.

            write_report([run.path], page.parent)
        return Result(run.path, summary, page if page.exists() else None)


def load_run(run_dir: Path | str, *, device: str = "cpu", allow: Sequence[str] = ()) -> SavedRun:
    """A run at its newest checkpoint. `allow` lists modules outside trl_crl that its config may import."""
    run = RunDirectory(run_dir)
    check_device(device)
    config = parse({**run.config(), "device": device}, tuple(allow))
    run.note_other_code()
    state = run.checkpoints.load(journal=False)
    if state is None:
        raise RunError(f"{run.path} has no checkpoint yet.")
    with closing(problem.make_env(config, 1)) as env:
        agent = builders.make_agent(config, env)
    try:
        restore_agent(agent, state["learner"], torch.device(device))
    except ValueError as error:
        raise RunError(f"{run.path}: {error}. Was its config.yaml edited?") from None
    clock = problem.make_clock(config, problem.make_schedule(config))
    clock.load_state_dict(state["clock"])
    if not clock.finished:
        log.warning(
            "%s is loaded unfinished, at %s %d of %d.", run.path, clock.unit, clock.position, clock.ends[-1]
        )
    return SavedRun(run.path, config, agent, clock.episode)


def load_policy(run_dir: Path | str, *, device: str = "cpu", allow: Sequence[str] = ()) -> Policy:
    """A run's trained policy, as a TensorDict module."""
    return Policy(load_run(run_dir, device=device, allow=allow).agent)


def evaluate_run(
    run: SavedRun, goals: Sequence[Any] | int | None = None, out: Path | None = None
) -> tuple[list[Row], Path]:
    """Score the run on `goals`, on that many round the circle, or on its own.

    Returns a row for each goal, and the folder that holds scores.csv and, for a `GoalEnv`, animation.gif.
    """
    from trl_crl.evaluation.animation import save_animation

    config, points = run.config, problem.schedule_of_run(run.config, run.path).goals
    if goals is not None:
        try:
            listed = problem.listed_tasks(config)
            vectors = goals if isinstance(goals, int) else [listed.vector(goal).tolist() for goal in goals]
            points = rotate(config.env.goal_radius, vectors, 1).goals
        except ValueError as error:
            raise ConfigError(f"{error}.") from None
    episodes, seed = config.evaluation.episodes, problem.stream_seed(config, "evaluation")
    with closing(problem.make_scoring_env(config, len(points) * episodes)) as env:
        check_goals(env, points)
        scores = evaluate(env, Policy(run.agent), points, seed=seed, episodes=episodes)
    rows = [
        {"task": task, **{f"goal_{i}": value for i, value in enumerate(goal)}, **row}
        for task, (goal, row) in enumerate(zip(points.tolist(), scores.rows(), strict=True))
    ]
    digest = hashlib.sha256(points.numpy().tobytes()).hexdigest()[:6]
    out = out or inside(run.path, "evaluations", f"episode{run.episode}-goals-{digest}")
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        append_rows(vacated(out / "scores.csv"), rows)
        if isinstance(base := env.untransformed, GoalEnv):
            shown = scores.raw_observations[::episodes]
            save_animation(vacated(out / "animation.gif"), base, points, shown, config.agent.name)
    return rows, out


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
