"""Figures that show one group task by task."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from trl_crl.report.groups import Group
from trl_crl.report.runs import Run
from trl_crl.report.style import UNIT_LABELS, Plot, add_colour_bar, few_ticks, titled_panels

# The error of ending opposite the goal. One scale for every heat map lets them be compared.
OPPOSITE_ERROR = 2.0


def task_plots(group: Group) -> Iterator[Plot]:
    # Paths and embeddings of different seeds have no meaningful mean, so one seed stands for the group.
    run = group.drawn[0]
    title = f"{group.legend}, seed {run.seed}"
    if not run.evaluation.empty:
        # Seeds that met the tasks in other orders have no meaningful mean either.
        runs = group.drawn if all(_order(other) == _order(run) for other in group.drawn) else [run]
        yield _heat_map(runs, title if len(runs) == 1 else f"{group.legend}, mean of {len(runs)} seeds")
    if not run.trajectories.empty:
        yield _trajectories(run, title)
    if not run.embeddings.empty:
        yield _embeddings(run, title)


def _order(run: Run) -> list[int]:
    return pd.unique(np.concatenate([run.episodes["task"], run.evaluation["task"]])).astype(int).tolist()


def _unit(run: Run) -> str:
    return "success" if "all_tasks_success" in (run.summary or {}) else run.unit


def score_matrix(run: Run) -> pd.DataFrame:
    """Scores by task and checkpoint. Rows are in training order, and keep their tasks' numbers."""
    matrix = run.evaluation.pivot(index="task", columns="episode", values=_unit(run))
    matrix.columns = run.evaluation_times(matrix.columns)
    return matrix.reindex(_order(run))


def principal_components(points: np.ndarray) -> np.ndarray:
    """Coordinates along the two directions of greatest variance, with zeros where there are fewer."""
    centred = points - points.mean(axis=0)
    directions = np.linalg.svd(centred, full_matrices=False).Vh[:2]
    return np.pad(centred @ directions.T, ((0, 0), (0, 2 - len(directions))))


def _heat_map(runs: list[Run], title: str) -> Plot:
    scores = (
        pd.concat([score_matrix(run) for run in runs]).groupby(level=0, sort=False).mean().sort_index(axis=1)
    )
    checkpoints = scores.columns.to_numpy()
    figure, (axes,) = titled_panels(title)
    unit = _unit(runs[0])
    scale: dict[str, Any] = {"cmap": "magma"}
    if unit == "error":
        scale = {"cmap": "magma_r", "vmin": 0, "vmax": OPPOSITE_ERROR}
    cells = axes.pcolormesh(
        np.append(0, checkpoints),
        np.arange(len(scores) + 1) - 0.5,
        scores.to_numpy(),
        rasterized=True,
        **scale,
    )
    episodes = runs[0].episodes
    position = pd.factorize(episodes["task"])[0]
    axes.plot(
        runs[0].times(episodes["episode"]), position, color="#009E73", linewidth=0.8, drawstyle="steps-pre"
    )
    ticked = range(0, len(scores), -(-len(scores) // 8))
    axes.set_yticks(ticked, [f"{scores.index[row]:.0f}" for row in ticked])
    axes.set(xlabel=runs[0].time_label, ylabel="Task, in training order", xlim=(0, checkpoints[-1]))
    add_colour_bar(
        figure, cells, UNIT_LABELS[unit], ticks=few_ticks(), extend="max" if "vmax" in scale else None
    )
    caption = f"{unit.title()} on every task at every evaluation. The green line is the task in training."
    return Plot("heat-map", caption, figure)


def _task_colours(tasks: pd.Series) -> ScalarMappable:
    return ScalarMappable(Normalize(tasks.min() - 0.5, tasks.max() + 0.5), "viridis")


def _trajectories(run: Run, title: str) -> Plot:
    figure, (axes,) = titled_panels(title)
    colours = _task_colours(run.trajectories["task"])
    tasks, starts = np.unique(run.trajectories["task"], return_index=True)
    paths = np.split(run.trajectories[["x", "y"]].to_numpy(), starts[1:])
    goals = run.tasks
    axes.add_collection(LineCollection(paths, colors=colours.to_rgba(tasks), linewidths=0.7))
    ends = np.array([path[-1] for path in paths])
    axes.scatter(ends[:, 0], ends[:, 1], s=5, c=colours.to_rgba(tasks), linewidths=0)
    goal_colours = colours.to_rgba(goals["task"].to_numpy()).tolist()
    axes.scatter(goals["goal_0"], goals["goal_1"], s=20, c="none", edgecolors=goal_colours, linewidths=0.8)
    axes.set_aspect("equal", adjustable="box")
    reach = 1.1 * np.abs(np.concatenate([*paths, goals[["goal_0", "goal_1"]]])).max() or 1.0
    axes.set(xlabel="x", ylabel="y", xlim=(-reach, reach), ylim=(-reach, reach))
    add_colour_bar(figure, colours, "Task", ticks=few_ticks(integer=True))
    return Plot("trajectories", "The final agent's path toward each goal (rings). Dots are the ends.", figure)


def _embeddings(run: Run, title: str) -> Plot:
    table = run.embeddings
    points = principal_components(table.filter(regex=r"^z_\d+$").to_numpy())
    checkpoints = table["episode"].unique()
    shown = np.unique(checkpoints[np.linspace(0, len(checkpoints) - 1, 4).round().astype(int)])
    figure, panels = titled_panels(title, side=2)
    colours = _task_colours(table["task"])
    for axes, episode in zip(panels, shown, strict=False):
        rows = (table["episode"] == episode).to_numpy()
        x, y = points[rows].T
        axes.scatter(x, y, s=9, c=colours.to_rgba(table["task"].to_numpy()[rows]), linewidths=0)
        axes.set_title(f"Episode {episode:.0f}")
    box = figure.subplotpars
    figure.supxlabel("Principal component 1", x=(box.left + box.right) / 2, fontsize=9)
    figure.supylabel("Principal component 2", y=(box.bottom + box.top) / 2, fontsize=9)
    add_colour_bar(figure, colours, "Task", ticks=few_ticks(integer=True))
    caption = "Each task's mean embedding as training goes on. All panels share one projection."
    return Plot("embeddings", caption, figure)
