"""python -m results.summaries NAME DIR...: adds the finished runs under DIR to summaries/NAME.csv.

For studies of which the manual needs only each run's measures, and so keeps no archive.
"""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from results import claims
from results.studies import FOLDER, seconds_of
from trl_crl.report.runs import Run, load_runs

SETTINGS = {
    "env": "env.name",
    "agent": "agent.name",
    "schedule": "schedule.name",
    "episodes_per_task": "schedule.episodes_per_task",
    "reward_noise": "noise.reward",
}
MEASURES = (
    "all_tasks_error",
    "all_tasks_return",
    "current_error",
    "current_return",
    "online_return",
    "probe_error",
    "encoder_dead_share",
    "embedding_kl",
)
EFFECTS = (
    claims.peak_separation,
    claims.separation_gained,
    claims.separation_left,
    claims.drift_per_separation,
)


def summarised(runs: Iterable[Run], seconds: Mapping[Run, float]) -> pd.DataFrame:
    return pd.DataFrame(
        {column: run.settings.get(key) for column, key in SETTINGS.items()}
        | {"tasks": len(run.tasks), "seed": run.seed}
        | {measure: run.summary.get(measure) for measure in MEASURES}
        | {effect.__name__: effect(run) if len(run.diagnostics) >= 10 else None for effect in EFFECTS}
        | {"seconds": seconds[run]}
        for run in runs
        if run.summary
    )


def path_of(name: str) -> Path:
    return FOLDER / "summaries" / f"{name}.csv"


def stored(name: str) -> pd.DataFrame:
    return pd.read_csv(path_of(name))


def add(name: str, folders: list[Path]) -> None:
    runs = [run for run in load_runs(folders)[0] if run.finished]
    new = summarised(runs, {run: seconds_of(run) for run in runs})
    table, keys = (
        pd.concat([stored(name), new]) if path_of(name).exists() else new,
        [*SETTINGS, "tasks", "seed"],
    )
    table = table.astype({"episodes_per_task": float}).drop_duplicates(keys, keep="last").sort_values(keys)
    table.to_csv(path_of(name), index=False, float_format="%.5g")


if __name__ == "__main__":
    add(sys.argv[1], [Path(name) for name in sys.argv[2:]])
