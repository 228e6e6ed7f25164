"""The tables of `retain`'s studies, and its figure of error against noise."""

import functools

import pandas as pd
from matplotlib.figure import Figure

from results.studies import study
from results.summaries import stored, summarised
from results.tables import markdown, mean_and_seeds, number
from trl_crl.report.style import AGENT_COLOURS

BY_ERROR = {
    "point": "Point",
    "rough_point": "Rough Point",
    "late_point": "Late Point",
    "reacher": "Reacher",
    "noisy_reacher": "Noisy Reacher",
    "backwards_reacher": "Reacher backwards",
    "motors": "Motors",
}
BY_RETURN = {
    "cheetah": "HalfCheetah",
    "ant": "Ant",
    "sparse_sequence": "Sparse sequence",
    "turned_point": "Turned Point",
    "pendulum_physics": "Pendulum",
}
TITLES = BY_ERROR | BY_RETURN
COMPARED = ("retain", "scout", "matched_oracle")


@functools.cache
def main_runs() -> pd.DataFrame:
    own = study("retain")
    return pd.concat([summarised(own.runs, own.seconds), stored("retain_others")]).sort_values("seed")


def _of(runs: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    return runs[(runs[list(wanted)] == pd.Series(wanted)).all(axis=1)]


def _final(runs: pd.DataFrame, env: str, **wanted: object) -> pd.Series:
    return _of(runs, env=env, **wanted)["all_tasks_error" if env in BY_ERROR else "all_tasks_return"]


def _seeds(values: pd.Series) -> str:
    return mean_and_seeds(list(values)) if len(values) else ""


def errors() -> str:
    rows = [
        [title, *(_seeds(_final(main_runs(), env, agent=agent)) for agent in COMPARED)]
        for env, title in BY_ERROR.items()
    ]
    return markdown(["`all_tasks_error` (each seed)", "`retain`", "`scout`", "The oracle"], rows)


def returns() -> str:
    rows = []
    for env, title in BY_RETURN.items():
        found = [_final(main_runs(), env, agent=agent) for agent in ("retain", "sac", "matched_oracle")]
        own, floor, ceiling = (seeds.mean() for seeds in found)
        share = f"{(own - floor) / (ceiling - floor):.0%}" if len(found[1]) else ""
        rows.append([title, *map(_seeds, found), share])
    header = ["`all_tasks_return` (each seed)", "`retain`", "`sac`", "The oracle", "Share of the way"]
    return markdown(header, rows)


def costs() -> str:
    rows = []
    for env, title in TITLES.items():
        means = _of(main_runs(), env=env).groupby("agent")[["online_return", "seconds"]].mean()
        own, oracle = means.loc["retain"], means.loc["matched_oracle"]
        rows.append(
            [title, *(number(each["online_return"]) for each in (own, oracle)), f"{own['seconds']:.0f}"]
        )
    return markdown(["`online_return`", "`retain`", "The oracle", "`retain`'s seconds"], rows)


def noise_figure() -> Figure:
    figure, runs = Figure(figsize=(5, 2.8), layout="constrained"), stored("retain_noise")
    axes = figure.subplots()
    for agent, own in runs.groupby("agent"):
        label = str(agent).removeprefix("matched_")
        means = own.groupby("reward_noise")["all_tasks_error"].mean()
        axes.plot(means.index, means, color=AGENT_COLOURS[label], label=label)
        axes.scatter(own["reward_noise"], own["all_tasks_error"], color=AGENT_COLOURS[label], s=8)
    axes.set(
        xscale="log", yscale="log", xlabel="Deviation of the reward's noise", ylabel="Error over all tasks"
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
