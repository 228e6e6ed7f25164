"""The report's tables: complete in CSV, and condensed for the page."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from trl_crl.report.groups import Group, families_of, measures_of
from trl_crl.report.labels import differing_keys
from trl_crl.report.measures import Estimate, estimate, interquartile_mean
from trl_crl.report.numbers import latex
from trl_crl.report.optimum import Optimum
from trl_crl.report.runs import Run
from trl_crl.runs.files import vacated

FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]

    def write_csv(self, path: Path) -> None:
        with vacated(path).open("w", newline="", encoding="utf-8", errors="replace") as file:
            csv.writer(file).writerows([_csv_cell(cell) for cell in row] for row in [self.header, *self.rows])

    def write_latex(self, path: Path) -> None:
        vacated(path).write_text(latex(self.header, self.rows), "utf-8", "replace")


def _csv_cell(cell: Any) -> Any:
    # A leading quote makes a spreadsheet show the text instead of running it.
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS):
        return f"'{cell}"
    return "" if isinstance(cell, float) and np.isnan(cell) else cell


@dataclass(frozen=True)
class Estimates:
    """Rows that each estimate every measure: a group's, or the difference between two groups."""

    header: list[str]
    rows: list[tuple[list[str], Estimate]]
    groups: Sequence[Group]

    def long(self) -> Table:
        rows = [
            [*names, measure, int(seeds), float(mean), float(mean - margin), float(mean + margin)]
            for names, estimates in self.rows
            for measure, seeds, mean, margin in zip(measures_of(self.groups), *estimates, strict=True)
            if seeds
        ]
        return Table([*self.header, "measure", "seeds", "mean", "low", "high"], rows)

    def by_family(self) -> dict[str, Table]:
        """A table for each family of measures, whose cells are (seeds, mean, margin)."""
        tables, every = {}, measures_of(self.groups)
        for family, measures in families_of(self.groups).items():
            columns = [every.index(measure) for measure in measures]
            rows = [
                [*names, int(seeds.max()), *zip(seeds[columns], mean[columns], margin[columns], strict=True)]
                for names, (seeds, mean, margin) in self.rows
                if seeds[columns].any()
            ]
            if rows:
                tables[family] = Table([*self.header, "seeds", *measures], rows)
        return tables


def group_estimates(groups: Sequence[Group], optimum: Optimum | None = None) -> Estimates:
    measures = measures_of(groups)
    rows = [
        ([group.label], estimate(list(group.scores(measures).values()))) for group in groups if group.finished
    ]
    if optimum:
        rows.append((["optimum"], estimate([optimum.scores(measures)])))
    return Estimates(["group"], rows, groups)


def paired_differences(groups: Sequence[Group]) -> Estimates:
    """Each group minus each earlier one, over the seeds that both have finished."""
    rows = []
    scored = [(group.label, group.scores(measures_of(groups))) for group in groups]
    for (baseline, before), (label, after) in combinations(scored, 2):
        if differences := [after[seed] - before[seed] for seed in after if seed in before]:
            rows.append(([label, baseline], estimate(differences)))
    return Estimates(["group", "minus"], rows, groups)


def seed_table(groups: Sequence[Group]) -> Table:
    measures = measures_of(groups)
    rows = [
        [group.label, seed, *values.tolist()]
        for group in groups
        for seed, values in group.scores(measures).items()
    ]
    return Table(["group", "seed", *measures], rows)


def interquartile_table(groups: Sequence[Group]) -> Table:
    measures, rows = measures_of(groups), []
    for group in (group for group in groups if group.finished):
        for measure, values in zip(
            measures, np.transpose(list(group.scores(measures).values())), strict=True
        ):
            if len(known := values[~np.isnan(values)]):
                rows.append([group.label, measure, len(known), *interquartile_mean([known])])
    return Table(["group", "measure", "seeds", "iqm", "low", "high"], rows)


def settings_table(groups: Sequence[Group]) -> Table:
    """Every setting that differs, including those that the labels leave out."""
    keys = differing_keys([group.settings for group in groups])
    rows = [[key, *(group.settings.get(key, "") for group in groups)] for key in keys]
    imports = [group.runs[0].imports for group in groups]
    rows += [
        [f"code of {name}", *(used.get(name, "") for used in imports)] for name in differing_keys(imports)
    ]
    return Table(["setting", *(group.label for group in groups)], rows)


def run_table(groups: Iterable[Group], damaged: dict[Path, str]) -> Table:
    launch_keys = ["code", "precision", "hardware"]

    def row(group: Group, run: Run, status: str) -> list[Any]:
        launches = ["; ".join(run.launched_with(key)) for key in launch_keys]
        env = run.settings["env.name"]
        return [str(run.path), status, env, group.label, run.seed, len(run.episodes), *launches]

    header = ["path", "status", "env", "group", "seed", "episodes", *launch_keys]
    rows = [[str(path), f"damaged: {cause}", *[""] * (len(header) - 2)] for path, cause in damaged.items()]
    for group in groups:
        rows += [row(group, run, "finished" if run.finished else "unfinished") for run in group.runs]
        rows += [row(group, run, f"duplicate of {kept.path}") for run, kept in group.duplicates.items()]
    return Table(header, rows)
