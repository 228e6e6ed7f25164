"""python -m results.between DIR...: scores runs on the goals halfway between those that they trained on."""

import csv
import logging
import math
import sys
from pathlib import Path

from results.studies import FOLDER
from trl_crl.agents import Policy
from trl_crl.api import load_run
from trl_crl.envs import rotate
from trl_crl.evaluation import evaluate
from trl_crl.report.runs import find_runs


def score(path: Path) -> dict[str, object]:
    run = load_run(path)
    config, tasks = run.config, run.config.schedule.options["tasks"]
    goals = rotate(config.env.goal_radius, tasks, 1, start_angle=math.pi / tasks).goals
    errors = evaluate(run.make_env(tasks), Policy(run.agent), goals).errors
    assert errors is not None
    scores = {"mean_error": round(float(errors.mean()), 4), "worst_error": round(float(errors.max()), 4)}
    return {"env": config.env.name, "agent": config.agent.name, "seed": config.seed, **scores}


if __name__ == "__main__":
    logging.getLogger("trl_crl").setLevel(logging.ERROR)
    rows = [score(path) for path in find_runs([Path(name) for name in sys.argv[1:]])]
    with (FOLDER / "between.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
