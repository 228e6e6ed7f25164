"""python -m results.figures: the pictures in docs/figures, and each study's table of seeds."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from results import retain
from results.claims import BENCHMARKS
from results.studies import FOLDER, names, study
from trl_crl.report.curves import comparison_plots
from trl_crl.report.groups import Group, measures_of
from trl_crl.report.measures import estimate
from trl_crl.report.optimum import optimum_of
from trl_crl.report.style import AGENT_COLOURS, OPTIMUM, paper_style

FIGURES = FOLDER.parent / "docs" / "figures"
SHOWN = {
    "paper": ("training-error", "evaluation-return", "embedding-separation", "embedding-drift"),
    "recency": ("return-by-beta",),
}
ROWS = {
    "Error on the task in training": lambda run: run.episodes.groupby(
        run.episodes["episode"].add(49) // 50 * 50
    ),
    "Error over all tasks": lambda run: run.evaluation.groupby("episode"),
}


def headline() -> Figure:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    panels = figure.subplots(2, 2, sharex="col", sharey=True)
    for column, env in zip(panels.T, BENCHMARKS, strict=True):
        groups = study("paper").groups(*study("retain").select(env, "retain"))[env]
        optimum = optimum_of(groups[0].runs, study("paper").optima)
        assert optimum is not None
        for axes, row in zip(column, ROWS, strict=True):
            for group in groups:
                _draw(axes, group, row)
            axes.axhline(optimum.errors.mean(), label="optimum", **OPTIMUM)
            axes.set(xlim=(0, len(groups[0].runs[0].episodes)), ylim=(-0.05, 2.05))
        column[0].set_title(env.title(), fontsize=10)
        column[1].set_xlabel("Training episodes")
    for axes, row in zip(panels[:, 0], ROWS, strict=True):
        axes.set_ylabel(row)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=8)
    return figure


def _draw(axes: Axes, group: Group, row: str) -> None:
    curves = pd.concat([ROWS[row](run)["error"].mean() for run in group.runs], axis=1)
    _, mean, margin = estimate(curves.T)
    colour, width = AGENT_COLOURS[group.agent], 2.2 if group.agent == "retain" else 1
    label = "oracle (given the goal)" if group.agent == "oracle" else group.agent
    axes.plot(curves.index, mean, color=colour, linewidth=width, label=label)
    axes.fill_between(curves.index, mean - margin, mean + margin, color=colour, alpha=0.12, linewidth=0)


def write_seed_table(name: str) -> None:
    measures = measures_of([group for groups in study(name).groups().values() for group in groups])
    rows = [
        [env, group.label, seed, *scores]
        for env, groups in study(name).groups().items()
        for group in groups
        for seed, scores in group.scores(measures).items()
    ]
    table = pd.DataFrame(rows, columns=["env", "group", "seed", *measures])
    table.to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.4g")


def main() -> None:
    FIGURES.mkdir(exist_ok=True)
    with paper_style():
        headline().savefig(FIGURES / "headline.png", dpi=160)
        retain.noise_figure().savefig(FIGURES / "noise.png", dpi=140)
        for name, shown in SHOWN.items():
            for env, groups in study(name).groups().items():
                for plot in comparison_plots(groups, optimum_of(groups[0].runs, study(name).optima)):
                    if plot.name in shown:
                        plot.figure.savefig(FIGURES / f"{env}-{plot.name}.png", dpi=120)
    for name in names():
        write_seed_table(name)


if __name__ == "__main__":
    main()
