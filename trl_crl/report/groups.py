"""Sort runs into one section for each env and one group for each config."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trl_crl.report.labels import differing_keys, short_labels
from trl_crl.report.measures import MEASURES, families
from trl_crl.report.runs import Run, Settings, one_line
from trl_crl.report.transfer import with_forward_transfer

AGENT_ORDER = (
    "sac",
    "3rl",
    "rd",
    "srd",
    "usrd",
    "hybrid",
    "scout",
    "retain",
    "finetune",
    "packnet",
    "clonex",
    "oracle",
)


@dataclass(frozen=True, eq=False)
class Group:
    """Runs of the same outside code, whose configs differ only in the seed and in machine settings."""

    label: str
    runs: list[Run]  # one for each seed, in order of seed
    duplicates: dict[Run, Run]  # a run that is left out -> the run of the same seed that counts

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings

    @property
    def agent(self) -> str:
        return self.settings["agent.name"]

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.finished]

    @property
    def drawn(self) -> list[Run]:
        """The finished runs or, while there are none, the one run that has got furthest."""
        return self.finished or [max(self.runs, key=_progress)]

    @property
    def legend(self) -> str:
        return self.label if self.finished else f"{self.label} (unfinished)"

    def scores(self, measures: Sequence[str] = MEASURES) -> dict[int, np.ndarray]:
        """Each finished seed's values, in the order of `measures`."""
        return {
            run.seed: np.array([run.summary.get(name, np.nan) for name in measures])
            for run in self.runs
            if run.summary is not None
        }


def group_runs(runs: Sequence[Run]) -> dict[str, list[Group]]:
    """Each env's groups, by the env's name. Budgets in steps need another axis, and so a section."""
    by_env: dict[str, dict[tuple, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in with_forward_transfer(runs):
        section = run.settings["env.name"] + ", from scratch" * run.from_scratch
        section += ", by env steps" * bool(run.steps_per_task)
        by_env[section][frozenset(run.settings.items()), _outside_code(run)].append(run)
    return {env: _groups(list(by_env[env].values())) for env in sorted(by_env)}


def families_of(groups: Sequence[Group]) -> dict[str, list[str]]:
    return families(
        dict.fromkeys(name for group in groups for run in group.runs for name in run.summary or {})
    )


def measures_of(groups: Sequence[Group]) -> list[str]:
    """The paper's, and then any others that these runs have."""
    return list(
        dict.fromkeys([*MEASURES, *(name for names in families_of(groups).values() for name in names)])
    )


def _groups(members: list[list[Run]]) -> list[Group]:
    keys = differing_keys([runs[0].settings for runs in members])
    members = sorted(members, key=lambda runs: (_position(runs[0].settings, keys), _outside_code(runs[0])))
    groups, labels = [], short_labels([runs[0].settings for runs in members])
    for label, runs in zip(labels, members, strict=True):
        if sum(others[0].settings == runs[0].settings for others in members) > 1:
            label += f" code={_outside_code(runs[0])}"
        kept: dict[int, Run] = {}
        for run in sorted(runs, key=_progress, reverse=True):
            kept.setdefault(run.seed, run)
        duplicates = {run: kept[run.seed] for run in runs if run is not kept[run.seed]}
        groups.append(Group(label, [kept[seed] for seed in sorted(kept)], duplicates))
    return groups


def _outside_code(run: Run) -> str:
    imports = sorted(run.imports.items())
    return hashlib.sha256(ascii(imports).encode()).hexdigest()[:8] if imports else "unrecorded"


def _progress(run: Run) -> tuple[bool, int]:
    return run.finished, len(run.episodes)


def _position(settings: Settings, keys: list[str]) -> tuple:
    agent = settings["agent.name"]
    values = [settings.get(key, "") for key in keys]
    rank = AGENT_ORDER.index(agent) if agent in AGENT_ORDER else len(AGENT_ORDER)
    return rank, agent, [(isinstance(value, str), value) for value in values]


def notices(env: str, groups: Sequence[Group]) -> list[str]:
    """What a reader must know before trusting an env's numbers."""
    said = []
    labels_by_code: dict[str, list[str]] = defaultdict(list)
    for group in groups:
        for code in dict.fromkeys(code for run in group.drawn for code in run.launched_with("code")):
            labels_by_code[code].append(group.label)
    if len(labels_by_code) > 1:
        made = "; ".join(f"{code} made {', '.join(labels)}" for code, labels in labels_by_code.items())
        said.append(f"results from different code are pooled or compared: {made}")
    for name in sorted({name for group in groups for name in group.runs[0].imports}):
        labels_by_identity: dict[str, list[str]] = defaultdict(list)
        for group in groups:
            if identity := group.runs[0].imports.get(name):
                labels_by_identity[identity].append(group.label)
        if len(labels_by_identity) > 1 or " then " in next(iter(labels_by_identity)):
            made = "; ".join(
                f"{which} made {', '.join(labels)}" for which, labels in labels_by_identity.items()
            )
            said.append(f"{name} changed, and results from different code are kept apart: {made}")
    for group in groups:
        if group.label.endswith(" code=unrecorded"):
            said.append(f"{group.label} is kept apart: its runs do not say which outside code made them")
        if seeds := [str(run.seed) for run in group.runs if not run.finished]:
            which = f"seed {seeds[0]} is" if len(seeds) == 1 else f"seeds {', '.join(seeds)} are"
            shown = "" if group.finished else f"; the figures show seed {group.drawn[0].seed} so far"
            said.append(f"{group.label}: {which} unfinished and left out of every mean{shown}")
        for duplicate, kept in group.duplicates.items():
            said.append(f"{duplicate.path} is left out: it has the same config and seed as {kept.path}")
    return [one_line(f"{env}: {text}") for text in said]
