"""Find run directories and read them, checking everything that the report relies on."""

import io
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trl_crl.errors import UserError
from trl_crl.runs import record
from trl_crl.runs.format import FORMAT, MACHINE_KEYS, completed
from trl_crl.runs.record import DamagedRunError

Settings = dict[str, Any]  # dotted config key -> scalar

# Each CSV's columns that identify a row, then its other required columns.
TABLES = {
    "tasks": (["task"], ["goal_0"]),
    "episodes": (["episode"], ["task", "error", "return"]),
    "evaluation": (["episode", "task"], ["error", "return"]),
    "trajectories": (["task", "step"], ["x", "y"]),
    "diagnostics": (["episode"], ["embedding_separation", "embedding_drift"]),
    "embeddings": (["episode", "task"], ["z_0"]),
    "within_task": ([], ["episode", "task", "block", "error", "return"]),
}
# Not every run has these.
OPTIONAL_TABLES = ("diagnostics", "embeddings", "trajectories", "within_task")


def one_line(text: object) -> str:
    """Text that is safe on a terminal: no line breaks and no control characters."""
    return " ".join("".join(char if char.isprintable() else " " for char in str(text)).split())


class ReportError(UserError):
    """Input from which no report can be made. The message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    seed: int
    settings: Settings
    launches: list[dict[str, Any]]
    summary: dict[str, float] | None
    tasks: pd.DataFrame
    episodes: pd.DataFrame
    evaluation: pd.DataFrame
    trajectories: pd.DataFrame
    diagnostics: pd.DataFrame
    embeddings: pd.DataFrame
    within_task: pd.DataFrame

    @property
    def finished(self) -> bool:
        return self.summary is not None

    @property
    def from_scratch(self) -> bool:
        """Whether it is a reference for forward transfer."""
        return self.settings.get("schedule._target_") == "trl_crl.envs.alone"

    @property
    def unit(self) -> str:
        """What its figures show: errors if the env has them, and otherwise returns."""
        return "return" if len(self.episodes) and self.episodes["error"].isna().all() else "error"

    @property
    def steps_per_task(self) -> list[int]:
        """The budgets, which repeat. There are none if the run counts episodes."""
        budget = json.loads(str(self.settings.get("schedule.steps_per_task", [])))
        return budget if isinstance(budget, list) else [budget]

    @property
    def time_label(self) -> str:
        return "Env steps" if self.steps_per_task else "Training episodes"

    def times(self, episodes: Any) -> np.ndarray:
        """When these episodes ended, in the unit of the run's budget."""
        if not self.steps_per_task:
            return np.asarray(episodes)
        return np.interp(episodes, self.episodes["episode"], self.episodes["env_steps"])

    def evaluation_times(self, episodes: Any) -> np.ndarray:
        """The same for evaluations, less what their tasks ran over, so that seeds line up."""
        ends = np.cumsum([0, *(self.steps_per_task or [1])])
        laps, rest = np.divmod(self.times(episodes), ends[-1])
        return laps * ends[-1] + ends[np.searchsorted(ends, rest, "right") - 1]

    @property
    def imports(self) -> dict[str, str]:
        """The hash or version of each outside module and package that made it."""
        return {name: " then ".join(used) for name, used in record.imports_used(self.launches).items()}

    def launched_with(self, key: str) -> list[str]:
        """The distinct values of `code`, `hardware` or `precision` over starts and resumes."""
        return list(dict.fromkeys(launch[key] for launch in self.launches))


def load_runs(dirs: Sequence[Path]) -> tuple[list[Run], dict[Path, str]]:
    """The readable runs under `dirs`, and what is wrong with each of the others."""
    runs, damaged = [], {}
    for path in find_runs(dirs):
        try:
            runs.append(load_run(path))
        except DamagedRunError as error:
            damaged[path] = one_line(error.cause)
        except record.NewerFormatError as error:
            newer = f"run format {error.args[1]}, and this version reads {FORMAT}"
            raise ReportError(f"{path} has {newer}: upgrade trl_crl") from None
    if not runs:
        causes = [f"{path} is damaged: {cause}" for path, cause in damaged.items()]
        raise ReportError(f"no readable runs; {causes[0] if causes else 'no folder was given'}")
    return runs, damaged


def find_runs(dirs: Sequence[Path]) -> list[Path]:
    found: dict[str, Path] = {}
    for root in dirs:
        if not os.path.isdir(root):
            raise ReportError(f"{root} is not a folder" if os.path.exists(root) else f"{root} does not exist")
        paths = _runs_under(root)
        if not paths:
            raise ReportError(f"no runs in {root}: no folder there has a run.json")
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def _runs_under(root: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise ReportError(f"cannot read {error.filename}: {error.strerror}")

    paths, visited = [], set()
    for folder, children, files in os.walk(root, onerror=refuse, followlinks=True):
        target = os.path.realpath(folder)
        if target in visited:  # links can form a cycle
            children.clear()
            continue
        visited.add(target)
        children.sort()
        # A run that has lost its run.json, or a link its run, must not vanish from a mean unsaid.
        if "run.json" in files + children or {"config.yaml", "episodes.csv"} <= set(files):
            paths.append(Path(folder))
        elif not any(map(Path(folder).is_relative_to, paths)):
            paths += [
                link
                for name in sorted(files)
                if not os.path.exists(link := Path(folder, name)) and not link.suffix
            ]
    return paths


def load_run(path: Path) -> Run:
    if not os.path.exists(path):
        raise DamagedRunError(path, "it is a link to nothing")
    manifest = record.read_manifest(path)
    with _parsing(path / "config.yaml"):
        seed, settings = _seed_and_settings(record.read_config(path, manifest))
    if told := manifest.get("told"):
        settings["told"] = str(told)
    finished = os.path.lexists(path / "summary.json")
    summary = _measures(record.read_summary(path)) if finished else None
    tables = {}
    for name, (keys, values) in TABLES.items():
        file = path / f"{name}.csv"
        if os.path.lexists(file) or (finished and name not in OPTIONAL_TABLES):
            tables[name] = read_file(file, partial(_parse_table, name=name, finished=finished))
        else:
            tables[name] = pd.DataFrame(columns=keys + values, dtype=float)

    # A run that is stopped while it evaluates leaves a checkpoint with only some of its tasks.
    evaluation = tables["evaluation"]
    rows = evaluation.groupby("episode")["task"].transform("size")
    complete = rows >= max(len(tables["tasks"]), evaluation["task"].nunique())
    tables["evaluation"] = evaluation[complete]

    if summary is not None:
        if len(tables["episodes"]) != summary["episodes"]:
            counts = f"{len(tables['episodes'])} episodes, but summary.json has {summary['episodes']:g}"
            raise DamagedRunError(path / "episodes.csv", counts)
        # Tasks that were added to a run have no scores from before then.
        expected = complete.cummax() if settings.get("start_from.keep") == "progress" else True
        if (
            (expected & ~complete).any()
            or not complete.iloc[-1:].all()
            or evaluation["episode"].max() != summary["episodes"]
        ):
            raise DamagedRunError(path / "evaluation.csv", "rows are missing")
    return Run(path, seed, settings, manifest["launches"], summary, **tables)


def read_file[T](file: Path, parse: Callable[[str], T]) -> T:
    with _parsing(file):
        return parse(record.read_text(file))


@contextmanager
def _parsing(file: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise DamagedRunError(file, f"{error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise DamagedRunError(file, str(error)[:200]) from error


def _seed_and_settings(config: dict[str, Any]) -> tuple[int, Settings]:
    settings = settings_of(
        {key: value for key, value in config.items() if key not in ("seed", *MACHINE_KEYS)}
    )
    names = {key: str(settings[key]) for key in ("env.name", "agent.name")}
    if settings.keys() & {"agent.scout_steps", "agent.standardise"}:  # Format 1 calls scout "retain".
        names["agent.name"] = re.sub(r"^retain\b", "scout", names["agent.name"])
    return int(config["seed"]), settings | names


def settings_of(config: dict[str, Any]) -> Settings:
    """The same in every release, since a setting at the value that its absence means is left out."""
    implied = flatten(completed({})).items()
    return {key: value for key, value in flatten(completed(config)).items() if (key, value) not in implied}


def flatten(config: dict[Any, Any], prefix: str = "") -> Settings:
    settings: Settings = {}
    for key, value in config.items():
        if isinstance(value, dict):
            settings |= flatten(value, f"{prefix}{key}.")
        elif isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
            settings[f"{prefix}{key}"] = value
        else:  # as text, lists can be hashed and NaN equals itself
            settings[f"{prefix}{key}"] = json.dumps(value, default=str)
    return settings


def _measures(summary: dict[str, Any]) -> dict[str, float]:
    known = {name: float(value) for name, value in summary.items() if value is not None}
    return known | {"episodes": summary["episodes"]}


def _parse_table(text: str, name: str, finished: bool) -> pd.DataFrame:
    keys, values = TABLES[name]
    if not finished:
        text = text[: text.rfind("\n") + 1] or ",".join(keys + values)
    elif not text.endswith("\n"):
        raise ValueError("it is cut short")
    table = pd.read_csv(io.StringIO(text), dtype=float, index_col=False)
    for column in keys + values:
        if column not in table:
            raise KeyError(column)
    # Diagnostics are undefined at times: drift at the start, and ratios when nothing varies.
    # So are an env's further scores, and the counts of a run that began in format 1.
    vectors = list(table.filter(regex=r"^(goal|z)_\d+$")) if name in ("tasks", "embeddings") else []
    required = table[keys if name == "diagnostics" else list(dict.fromkeys(keys + values + vectors))]
    if "error" in required and required["error"].isna().all():  # The env has no notion of distance.
        required = required.drop(columns="error")
    if not np.isfinite(required.to_numpy()).all():
        raise ValueError("it has empty or non-finite cells")
    if keys and table.duplicated(keys).any():
        raise ValueError(f"two rows have the same {' and '.join(keys)}")
    return table.where(np.isfinite(table)).sort_values(keys or "episode", kind="stable")
