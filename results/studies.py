"""The archived studies in this folder."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

from trl_crl.report.archive import unpacked
from trl_crl.report.groups import Group, group_runs
from trl_crl.report.optimum import Optimum, load_optima
from trl_crl.report.runs import Run, load_runs

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Study:
    runs: list[Run]
    optima: list[Optimum]
    seconds: dict[Run, float]

    def select(self, env: str, agent: str, **settings: object) -> list[Run]:
        """In order of seed. `replay__beta=0` stands for the setting replay.beta=0."""
        wanted = {"env.name": env, "agent.name": agent}
        wanted |= {key.replace("__", "."): value for key, value in settings.items()}  # type: ignore[misc]
        chosen = [run for run in self.runs if wanted.items() <= run.settings.items()]
        return sorted(chosen, key=lambda run: run.seed)

    def groups(self, *beside: Run) -> dict[str, list[Group]]:
        return group_runs([*self.runs, *beside])


@functools.cache
def study(name: str) -> Study:
    with unpacked([FOLDER / f"{name}.tar.xz"]) as folders:
        runs, _ = load_runs(folders)
        return Study(runs, list(load_optima(folders)), {run: seconds_of(run) for run in runs})


def seconds_of(run: Run) -> float:
    """Without the first round, which compiles."""
    parts = json.loads((run.path / "timings.json").read_text())
    return sum(parts.values()) - parts["first_round"]


def names() -> list[str]:
    return sorted(path.name.removesuffix(".tar.xz") for path in FOLDER.glob("*.tar.xz"))


def paper_runs(env: str, agent: str, beta: float | None = None) -> list[Run]:
    """The lookup on which the claims are judged."""
    if beta is None:
        return study("paper").select(env, agent)
    return study("recency").select(env, agent, replay__beta=beta)
