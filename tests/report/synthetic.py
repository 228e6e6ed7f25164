"""Run directories with made-up results, in the format that training writes."""

import json
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from trl_crl.report.measures import DIAGNOSTICS, ERRORS, RETURNS


def write_run(
    path: Path,
    agent: str = "sac",
    seed: int = 0,
    env: str = "point",
    *,
    settings: dict | None = None,
    summary: dict | None = None,
    finished: bool = True,
    code: str = "0123456789ab",
    order: tuple[int, ...] = (0, 1, 2, 3),
    episodes_per_task: int = 5,
) -> Path:
    """Write a run whose agent knows the task it last trained on and, in part, the others."""
    config = {
        "seed": seed,
        "run_dir": str(path),
        "env": {"name": env, "horizon": 50},
        "schedule": {"name": "circle", "tasks": len(order), "episodes_per_task": episodes_per_task},
        "agent": {"name": agent, "sees_task": agent == "oracle", "encoders": {agent: {"size": 4}}},
        "replay": {"name": "recency", "beta": 0.0 if agent == "usrd" else 0.8},
        "sac": {"gamma": 0.9 if env == "point" else 0.95, "lr": 0.001},
    }
    for key, value in (settings or {}).items():
        block, _, leaf = key.rpartition(".")
        (config[block] if block else config)[leaf] = value
    path.mkdir(parents=True)
    launch = {"code": code, "versions": {}, "precision": "fp32", "hardware": "a CPU", "episode": 0}
    (path / "run.json").write_text(json.dumps({"format": 1, "launches": [launch]}))
    (path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    def write(name, **columns):
        pd.DataFrame(columns).to_csv(path / f"{name}.csv", index=False)

    rng = np.random.default_rng([seed, zlib.crc32(agent.encode())])
    skill = 0.95 if agent == "oracle" else zlib.crc32(agent.encode()) % 70 / 100 + rng.uniform(0, 0.1)
    tasks = np.arange(len(order))
    goals = np.exp(2j * np.pi * tasks / len(tasks))
    write("tasks", task=tasks, goal_0=10 * goals.real, goal_1=10 * goals.imag)

    episodes = np.arange(1, len(tasks) * episodes_per_task + 1)
    error = (1 - skill) * (0.3 + np.exp(-4 * episodes / len(episodes))) * rng.uniform(0.5, 1.5, len(episodes))
    trained = np.repeat(order, episodes_per_task)
    write("episodes", episode=episodes, task=trained, error=error, **{"return": -400 * error})

    checkpoints = (tasks + 1) * episodes_per_task
    rows = {"episode": np.repeat(checkpoints, len(tasks)), "task": np.tile(tasks, len(tasks))}
    ends = skill * goals + (1 - skill) * goals[list(order), None]
    error = np.abs(ends - goals).ravel()
    write("evaluation", **rows, error=error, **{"return": -400 * error})

    measures = dict(zip(ERRORS, (1 - skill) * rng.uniform(0.8, 1.2, 6), strict=True))
    measures |= dict(zip(RETURNS, -400 * (1 - skill) * rng.uniform(0.8, 1.2, 6), strict=True))
    measures |= dict.fromkeys(DIAGNOSTICS)
    if agent not in ("sac", "oracle"):
        values = {name: skill + rng.uniform(0, 0.2, len(tasks)) for name in DIAGNOSTICS}
        values["embedding_drift"][0] = np.nan
        write("diagnostics", episode=checkpoints, **values)
        measures |= {name: column[-1] for name, column in values.items()}
        z = np.column_stack([ends.real.ravel(), ends.imag.ravel()]) @ rng.normal(size=(2, 8))
        write("embeddings", **rows, **{f"z_{index}": column for index, column in enumerate(z.T)})
    if finished:
        steps = np.arange(51)
        points = (10 * ends[-1][:, None] * np.minimum(steps / 12, 1)).ravel()
        along = {"task": np.repeat(tasks, len(steps)), "step": np.tile(steps, len(tasks))}
        write("trajectories", **along, x=points.real, y=points.imag)
        record = measures | {"episodes": len(episodes), "updates": 1} | (summary or {})
        (path / "summary.json").write_text(json.dumps(record))
    return path
