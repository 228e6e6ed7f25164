"""Starts a run from another, as `start_from` asks. The other run is only read, and none of its code runs."""

from pathlib import Path
from typing import Any

import torch

from trl_crl.config import problem
from trl_crl.config.parts import locate
from trl_crl.config.schema import Config
from trl_crl.config.typed import typed
from trl_crl.envs import Schedule
from trl_crl.errors import ConfigError
from trl_crl.replay import EpisodeStorage
from trl_crl.runs import record
from trl_crl.runs.directory import RunDirectory
from trl_crl.training import Trainer
from trl_crl.training.collector import STORED_KEYS
from trl_crl.training.learner import restore_agent

# The settings that give weights their meaning.
MEANING = (
    "agent.sees_task",
    "agent.encoder.",
    "agent.encoders",
    "agent.conditioner",
    "agent.scout_steps",
    "agent.standardise",
    "algorithm._target_",
    "env.episodes_per_trial",
    "network",
    "scaling",
)
# What adding tasks changes.
ADDING = ("schedule.tasks", "schedule.cycles", "schedule.episodes_per", "schedule.steps_per", "start_from")


def check_source(config: Config) -> RunDirectory | None:
    """The run to start from, if it fits. None if there is none, or if this run has already started."""
    start = config.start_from
    if start.run is None:
        if start.keep != "weights":
            raise ConfigError(f"start_from.keep={start.keep} needs start_from.run.")
        return None
    if RunDirectory(config.path).checkpoints.exist:
        return None
    folder = Path(start.run).expanduser()
    source = RunDirectory(own if (own := folder / f"seed{config.seed}").is_dir() else folder)
    settings = source.config()
    if not source.finished:
        raise ConfigError(f"start_from.run={source.path} has not finished. Finish it first.")
    old, problems = typed(settings), []
    for text in record.differences(record.recorded(settings), record.recorded(config.plain())):
        if text.startswith((*ADDING, "scaling.task")):
            continue
        if start.keep == "progress" or text.startswith(MEANING + ("env.horizon",) * (start.keep == "replay")):
            problems.append(text)
    if not problems and config.agent.sees_task:
        problems += _oracle_problems(old, config)
    if not problems and start.keep == "progress" and not _goes_on(old, config):
        problems.append("schedule.tasks and their lengths must begin with its own, and add to them")
    if problems:
        raise ConfigError(f"start_from.run={source.path} does not fit: {'; '.join(problems)}.")
    return source


def inherit(config: Config, trainer: Trainer) -> None:
    """Give a trainer that has not begun what `start_from` keeps."""
    if (source := check_source(config)) is None:
        return
    keep, learner = config.start_from.keep, trainer.learner
    state = source.checkpoints.load(journal=keep != "weights")
    if state is None or state["clock"]["episode"] != source.summary()["episodes"]:
        raise ConfigError(f"start_from.run={source.path} has lost its last checkpoint.")
    source.note_other_code()
    manifest = trainer.run.manifest()
    if told := {manifest.get("told"), source.manifest().get("told")} - {None}:  # Its weights were told too.
        trainer.run.write_json("run.json", manifest | {"told": "tasks" if "tasks" in told else "boundaries"})
    try:
        if keep == "progress":
            trainer.load(_as_new(state))
            return
        restore_agent(learner.agent, state["learner"], learner.generator.device)
    except ValueError as error:
        raise ConfigError(f"start_from.run={source.path} does not fit: {error}.") from None
    if keep == "replay":
        stored = stored_replay(state, config)
        old_rounds = source.config()["train"]["num_envs"]  # A part may take a round's episodes to be alike.
        for slots in torch.from_numpy(stored.order).split(old_rounds):
            episodes = stored.get(slots).select(*STORED_KEYS, strict=False)
            for part in learner.parts.values():
                part.before_storing(episodes)
            learner.buffer.extend(episodes)


def stored_replay(state: dict[str, Any], config: Config) -> EpisodeStorage:
    """The episodes in a checkpoint and its journal."""
    stored = EpisodeStorage(config.horizon, device=config.device)
    stored.restore(state["journal"]["episodes"], state["replay"]["index"])
    return stored


def _oracle_problems(old: Config, new: Config) -> list[str]:
    locate(old.schedule, "start_from.run's schedule", (new.schedule.target.rpartition(".")[0],))
    before, now = problem.listed_tasks(old), problem.listed_tasks(new)
    if before.meaning != now.meaning:
        return [f"the oracle's entries stand for {before.meaning}, not {now.meaning}"]
    scale = problem.task_scale(old)
    return [] if scale == problem.task_scale(new) else [f"the oracle needs scaling.task={scale}"]


def _goes_on(earlier: Config, later: Config) -> bool:
    old, new = (problem.make_clock(config, problem.make_schedule(config)) for config in (earlier, later))
    blocks, names = len(old.ends), problem.listed_tasks(earlier).named
    if names != problem.listed_tasks(later).named[: len(names)]:
        return False
    if len(new.ends) <= blocks or (old.unit, old.ends) != (new.unit, new.ends[:blocks]):
        return False
    before, after = old.schedule, new.schedule
    if before.order != after.order[:blocks] or type(after) is not Schedule:
        return False
    # One-hot tasks gain an entry for each that is added.
    goals = torch.nn.functional.pad(before.goals, (0, after.goals.shape[1] - before.goals.shape[1]))
    return goals.equal(after.goals[: len(goals)])


def _as_new(state: dict[str, Any]) -> dict[str, Any]:
    """Without what covers only the earlier tasks, and with nothing marked as being in this run's journal."""
    journal = state["journal"]
    packs = [{key: pack[key] for key in pack.keys() - {"whole"}} for pack in journal["episodes"]]
    tables = [
        {"rows": {name: text for name, text in part["rows"].items() if name not in ("tasks", "trajectories")}}
        for part in journal["tables"]
    ]
    return state | {
        "diagnostics": {"fixed": {}, "history": {}},
        "journal": {"episodes": packs, "tables": tables},
    }
