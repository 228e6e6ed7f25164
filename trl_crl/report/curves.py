"""The paper's figures, each of which compares all the groups of one env."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from trl_crl.report.groups import Group
from trl_crl.report.labels import short_labels
from trl_crl.report.measures import MEASURES, estimate
from trl_crl.report.optimum import Optimum
from trl_crl.report.runs import Run
from trl_crl.report.style import OPTIMUM, UNIT_LABELS, LineStyle, Plot, legend_panels, line_styles

Curve = Callable[[Run], pd.Series]  # a run's values, by training episode or env step
Styles = dict[Group, LineStyle]

BETA = "replay.beta"
CURVE_POINTS = 200
WINDOWS_PER_RUN = 40


def comparison_plots(groups: Sequence[Group], optimum: Optimum | None = None) -> Iterator[Plot]:
    styles = dict(zip(groups, line_styles([(group.agent, group.label) for group in groups]), strict=True))
    window = max(1, max(len(group.drawn[0].episodes) for group in groups) // WINDOWS_PER_RUN)
    unit = "return" if any(group.drawn[0].unit == "return" for group in groups) else "error"
    yield from _curve_plot(
        f"training-{unit}",
        f"{unit.title()} in training episodes, as a moving mean over {window} (the paper's 1a and 1c).",
        UNIT_LABELS[unit],
        {"": partial(_training_score, unit=unit, window=window)},
        styles,
        optimal=[optimum.errors.mean()] if optimum else [],
        from_zero=unit == "error",
    )
    if unit == "error":
        yield from _curve_plot(
            "evaluation-error",
            "Error of the frozen agent, as a mean over all tasks, at each evaluation.",
            "Error over all tasks",
            {"": lambda run: _timed(run, run.evaluation.groupby("episode")["error"].mean())},
            styles,
            optimal=[optimum.errors.mean()] if optimum else [],
        )
    yield from _curve_plot(
        "evaluation-success",
        "Success of the frozen agent, on the task in training and as a mean over all tasks.",
        UNIT_LABELS["success"],
        {"All tasks": _overall_success, "The task in training": _current_success},
        styles,
    )
    yield from _curve_plot(
        "evaluation-return",
        "Return of the frozen agent over all tasks, at each evaluation (the paper's 1b and 1d).",
        "Evaluation return",
        {
            "Best task": partial(_evaluation_return, over_tasks="max"),
            "Mean over tasks": partial(_evaluation_return, over_tasks="mean"),
            "Worst task": partial(_evaluation_return, over_tasks="min"),
        },
        styles,
        optimal=[optimum.returns.max(), optimum.returns.mean(), optimum.returns.min()] if optimum else [],
        from_zero=False,
    )
    yield from _curve_plot(
        "embedding-separation",
        "Distance between the embeddings of the tasks whose goals lie farthest apart (the paper's 2a).",
        "Embedding separation",
        {"": partial(_diagnostic, column="embedding_separation")},
        styles,
    )
    yield from _curve_plot(
        "embedding-drift",
        "Distance that a task's embedding moves in 200 episodes (the paper's 2b).",
        "Embedding drift",
        {"": partial(_diagnostic, column="embedding_drift")},
        styles,
    )
    yield from _beta_plot(groups)


def _training_score(run: Run, unit: str, window: int) -> pd.Series:
    smooth = run.episodes.set_index("episode")[unit].rolling(window, min_periods=1).mean()
    if run.steps_per_task and len(smooth):
        # Seeds end their episodes at different steps, so they are read at the same ones.
        times, spacing = run.times(smooth.index), min(run.steps_per_task) / 10
        end = run.evaluation_times(smooth.index[-1]) if run.finished else times[-1]
        grid = np.arange(1, end // spacing + 1) * spacing
        return pd.Series(np.interp(grid, times, smooth), grid)
    stride = max(1, len(smooth) // CURVE_POINTS)
    return smooth.iloc[stride - 1 :: stride]


def _evaluation_return(run: Run, over_tasks: str) -> pd.Series:
    return _timed(run, run.evaluation.groupby("episode")["return"].agg(over_tasks))


def _overall_success(run: Run) -> pd.Series:
    rows = run.evaluation
    return (
        _timed(run, rows.groupby("episode")["success"].mean())
        if "success" in rows
        else pd.Series(dtype=float)
    )


def _current_success(run: Run) -> pd.Series:
    if "success" not in (rows := run.within_task):
        trained = run.evaluation.merge(run.episodes[["episode", "task"]])
        return _timed(run, trained.set_index("episode").get("success", pd.Series(dtype=float)))
    if not run.finished:
        return pd.Series(rows["success"].to_numpy(), run.times(rows["episode"])).groupby(level=0).mean()
    # Seeds pass their marks at different steps, so each is drawn at the mark itself.
    ends = [0, *run.evaluation_times(rows.groupby("block")["episode"].max())]
    blocks = np.arange(1, len(rows) + 1) / run.settings["evaluation.within_task"]
    return pd.Series(rows["success"].to_numpy(), np.interp(blocks, range(len(ends)), ends))


def _diagnostic(run: Run, column: str) -> pd.Series:
    return _timed(run, run.diagnostics.set_index("episode")[column].dropna())


def _timed(run: Run, by_episode: pd.Series) -> pd.Series:
    return by_episode.set_axis(run.evaluation_times(by_episode.index)) if len(by_episode) else by_episode


def _curve_plot(
    name: str,
    caption: str,
    y_label: str,
    curves: dict[str, Curve],
    styles: Styles,
    optimal: Sequence[float] = (),
    from_zero: bool = True,
) -> Iterator[Plot]:
    """One panel for each curve. Yields nothing when no group has data."""
    tables = {
        (title, group): pd.concat([curve(run) for run in group.drawn], axis=1).sort_index()
        for title, curve in curves.items()
        for group in styles
    }
    groups = [group for group in styles if not any(tables[title, group].empty for title in curves)]
    if not groups:
        return
    entries = [(group.legend, styles[group]) for group in groups]
    entries += [("optimum", OPTIMUM)] if optimal else []
    figure, panels = legend_panels(entries, rows=len(curves), height=1.7 if len(curves) == 1 else 0.85)
    bands = []
    for axes, title in zip(panels, curves, strict=True):
        axes.set_title(title)
        for group in groups:
            episodes = tables[title, group].index.to_numpy()
            _, mean, margin = estimate(tables[title, group].T)
            _draw_line(axes, episodes, mean, styles[group])
            if len(group.drawn) > 1:
                bands.append((axes, episodes, mean - margin, mean + margin, styles[group]["color"]))
    for axes, level in zip(panels, optimal, strict=False):
        axes.axhline(level, **OPTIMUM)
    # The means set the scale: with two seeds an interval is wide enough to flatten every curve.
    panels[0].margins(y=0.1)
    low, high = panels[0].get_ylim()
    panels[0].set(xlim=(0, None), ylim=(0 if from_zero else low, high))
    for axes, episodes, lower, upper, colour in bands:
        axes.fill_between(episodes, lower, upper, color=colour, alpha=0.15, linewidth=0)
    panels[-1].set_xlabel(groups[0].runs[0].time_label)
    panels[len(panels) // 2].set_ylabel(y_label)
    yield Plot(name, caption, figure)


def _draw_line(axes: Axes, x: np.ndarray, y: np.ndarray, style: LineStyle) -> None:
    if len(x) == 1:  # a line through one point is invisible
        style = style | {"marker": style["marker"] or "."}
    axes.plot(x, y, markevery=max(1, len(x) // 8), **style)


def _beta_plot(groups: Sequence[Group]) -> Iterator[Plot]:
    scored = [
        group for group in groups if group.finished and isinstance(group.settings.get(BETA), int | float)
    ]
    sweeps: dict[frozenset, list[Group]] = defaultdict(list)
    for group in sorted(scored, key=lambda group: (group.agent, group.settings[BETA])):
        if len({other.settings[BETA] for other in scored if other.agent == group.agent}) > 1:
            sweeps[frozenset(item for item in group.settings.items() if item[0] != BETA)].append(group)
    if not sweeps:
        return
    configs = [dict(sorted(settings)) for settings in sweeps]
    labels = short_labels(configs)
    styles = line_styles(
        [(config["agent.name"], label) for config, label in zip(configs, labels, strict=True)]
    )
    styles = [style | {"marker": style["marker"] or "p"} for style in styles]
    figure, (axes,) = legend_panels(list(zip(labels, styles, strict=True)))
    column = MEASURES.index("online_return")
    for sweep, style in zip(sweeps.values(), styles, strict=True):
        estimates = [estimate(list(group.scores().values())) for group in sweep]
        axes.errorbar(
            [group.settings[BETA] for group in sweep],
            [each.mean[column] for each in estimates],
            [each.margin[column] for each in estimates],
            capsize=2,
            elinewidth=0.7,
            **style,
        )
    axes.set(xlabel="β (share of each batch that is recent)", ylabel="Mean training return")
    caption = "Mean return over all training episodes, by replay.beta (the paper's 2c)."
    yield Plot("return-by-beta", caption, figure)
