"""The table of other readings of the paper."""

import pandas as pd

from results.claims import WITH_RECENCY
from results.studies import study
from results.summaries import stored, summarised
from results.tables import markdown, number

READINGS = {
    "": "literal",
    "-updates": "4× the updates",
    "-history": "the whole history",
    "-leaky": "leaky ReLU",
    "-light": "light KL",
    "-both": "leaky and light",
    "-old": "β = 0.5",
}
COLUMNS = {
    "peak_separation": "Peak separation",
    "separation_gained": "Gained",
    "separation_left": "Left",
    "drift_per_separation": "Drift",
    "encoder_dead_share": "Dead units",
    "embedding_kl": "KL (nats)",
    "current_error": "Current error",
    "all_tasks_error": "Error over all tasks",
}


def table(env: str) -> str:
    """Means over the readings' seeds, which the literal one has too."""
    others, paper = stored("readings"), study("paper")
    literal = summarised([run for run in paper.runs if run.seed in set(others["seed"])], paper.seconds)
    means = pd.concat([literal, others]).groupby(["env", "agent"])[list(COLUMNS)].mean().loc[env]
    rows = [
        [f"`{agent}`", title, *map(number, means.loc[agent + suffix])]
        for agent in (*WITH_RECENCY, "oracle")
        for suffix, title in READINGS.items()
        if agent + suffix in means.index
    ]
    return markdown([env.title(), "Reading", *COLUMNS.values()], rows)
