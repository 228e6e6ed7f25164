"""The tables of the study on Meta-World."""

import json

import pandas as pd

from results.claims import summary
from results.studies import study
from results.tables import markdown, mean_and_seeds
from trl_crl.report.runs import Run
from trl_crl.report.transfer import with_forward_transfer

TOLD = {
    "finetune": "the boundaries",
    "sac": "nothing",
    "3rl": "nothing",
    "retain": "nothing",
    "packnet": "the tasks",
    "clonex": "the tasks",
    "oracle": "the tasks",
}
MEASURES = {
    "all_tasks_success": "Success",
    "forgetting_success": "Forgetting",
    "forward_transfer": "Forward transfer",
}


def _runs(agent: str) -> list[Run]:
    return [run for run in study("metaworld").select("metaworld", agent) if not run.from_scratch]


def _scratch() -> list[Run]:
    return [run for run in study("metaworld").runs if run.from_scratch]


def measures() -> str:
    rows, scratch = [], _scratch()
    for agent, told in TOLD.items():
        own = _runs(agent)
        runs = with_forward_transfer([*own, *scratch])[: len(own)]
        cells = (mean_and_seeds(summary(runs, name), "{:z.2f}".format) for name in MEASURES)
        minutes = max(study("metaworld").seconds[run] for run in own) / 60
        rows.append([f"`{agent}`", told, *cells, f"{minutes:.0f}"])
    return markdown(["`agent=`", "Told", *MEASURES.values(), "Minutes"], rows)


def tasks() -> str:
    """Each task's success at the end of a run, as a mean over seeds."""
    rows = []
    for title, runs in (
        {f"`{agent}`": _runs(agent) for agent in TOLD} | {"From scratch": _scratch()}
    ).items():
        last = pd.concat(map(_last_on_trained_tasks, runs))
        rows.append([title, *(f"{value:.2f}" for value in last.groupby("task")["success"].mean())])
    return markdown(["", *json.loads(_scratch()[0].settings["schedule.tasks"])], rows)


def _last_on_trained_tasks(run: Run) -> pd.DataFrame:
    scores = run.evaluation
    return scores[(scores["episode"] == scores["episode"].max()) & scores["task"].isin(run.episodes["task"])]
