"""What a run's other files show of its settings, for the runs of 0.1.0, whose run.json holds none."""

import cmath
import csv
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trl_crl.runs.format import MACHINE_KEYS, completed

Config = Mapping[str, Any]


def contradictions(run: Path, config: Config, launches: Sequence[Mapping[str, Any]]) -> list[str]:
    found = []
    checks: tuple[Callable[[Path, Config], Iterator[str]], ...] = (_name, _goals, _blocks, _pace, _parts)
    for check in checks:
        # A file or a key that is absent or damaged is no evidence. Those who need it will say so.
        with suppress(
            OSError, LookupError, ValueError, TypeError, AttributeError, ArithmeticError, csv.Error
        ):
            for text in check(run, config):
                found.append(text)
    if launches and config.get("precision", "auto") not in ("auto", used := launches[-1]["precision"]):
        found.append(f"precision is {used}, not {config['precision']}")
    return found


def _name(run: Path, config: Config) -> Iterator[str]:
    """A run without a run_dir is named after its seed and a hash of its other settings."""
    named = re.fullmatch(r".+-([0-9a-f]{10})/seed(\d+)", "/".join(run.resolve().parts[-2:]))
    if named and config["run_dir"] is None:
        if int(named[2]) != config["seed"]:
            yield f"seed is {named[2]}, not {config['seed']}"
        experiment = {key: value for key, value in config.items() if key not in ("seed", *MACHINE_KEYS)}
        if (
            not hashlib.sha256(json.dumps(experiment, sort_keys=True).encode())
            .hexdigest()
            .startswith(named[1])
        ):
            yield f"folder, {run.resolve().parent.name}, is named after other settings"


def _goals(run: Path, config: Config) -> Iterator[str]:
    schedule = _own_schedule(config)
    tasks = schedule["tasks"]
    goals = [[float(cell) for cell in list(row.values())[1:]] for row in _rows(run, "tasks")]
    if isinstance(tasks, list):
        listed = [task if isinstance(task, list) else [task] for task in tasks]
        if len(goals) != len(listed) or any(
            len(goal) != len(task) or math.dist(goal, task) > 1e-5 * math.hypot(*task)
            for goal, task in zip(goals, listed, strict=True)
        ):
            yield f"schedule.tasks is {goals}, not {tasks}"
    elif len(goals) != tasks:
        yield f"schedule.tasks is {len(goals)}, not {tasks}"
    else:
        radius, step = config["env"]["goal_radius"], 2 * math.pi * schedule["turns"] / tasks
        circle = (cmath.rect(radius, schedule["start_angle"] + task * step) for task in range(tasks))
        if any(
            abs(complex(*goal) - point) > 1e-5 * radius for goal, point in zip(goals, circle, strict=True)
        ):
            yield "goals are not those of env.goal_radius, schedule.start_angle and schedule.turns"


def _blocks(run: Path, config: Config) -> Iterator[str]:
    schedule, every = _own_schedule(config), config["evaluation"]["every"]
    per_task = schedule["episodes_per_task"]
    episodes = len(_rows(run, "tasks")) * schedule.get("cycles", 1) * per_task
    if (first := int(_rows(run, "evaluation")[0]["episode"])) != min(every * per_task, episodes):
        yield (
            f"first evaluation is at episode {first}, which does not fit "
            f"schedule.episodes_per_task={per_task} and evaluation.every={every}"
        )
    if (ran := json.loads((run / "summary.json").read_bytes())["episodes"]) != episodes:
        yield f"schedule has {ran} episodes, not {episodes}"


def _pace(run: Path, config: Config) -> Iterator[str]:
    rate = config["train"]["updates_per_episode"]
    for row in _rows(run, "losses")[-1:]:
        if int(row["updates"]) != math.floor(int(row["episode"]) * rate):
            yield f"train.updates_per_episode is {int(row['updates']) / int(row['episode']):.3g}, not {rate}"
    steps = max(int(row["step"]) for row in _rows(run, "trajectories"))
    if steps > config["env"]["horizon"]:
        yield f"env.horizon is {steps}, not {config['env']['horizon']}"


def _parts(run: Path, config: Config) -> Iterator[str]:
    prefix, named = "loss_mitigation_", sorted(completed(config)["mitigation"])
    used = sorted(name.removeprefix(prefix) for name in _rows(run, "losses")[0] if name.startswith(prefix))
    if set(used) - set(named) or (named and not used):
        yield f"mitigation is {used}, not {named}"
    if _rows(run, "evaluation")[0] and (run / "embeddings.csv").exists() != bool(config["agent"]["encoders"]):
        yield "embeddings do not fit agent.encoders"


def _own_schedule(config: Config) -> Config:
    """Nothing is known of a user's schedule."""
    return config["schedule"] if config["schedule"]["_target_"].startswith("trl_crl.") else {}


def _rows(run: Path, table: str) -> list[dict[str, str]]:
    file = run / f"{table}.csv"
    text = file.read_text("utf-8") if file.is_file() else ""
    if not text.endswith("\n"):
        raise ValueError("it is absent or cut short")
    return list(csv.DictReader(text.splitlines()))
