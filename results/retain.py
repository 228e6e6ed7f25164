"""The tables of `retain`'s studies, and its figure of error against noise."""

import functools
from collections.abc import Mapping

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
COMPARED = ("retain", "scout", "3rl", "srd", "distilled_srd", "matched_oracle")
SCHEDULES: Mapping[str, Mapping[str, object]] = {
    "Shuffled": {"schedule": "shuffled"},
    "Twice round": {"schedule": "cycle"},
    "Drifting": {"schedule": "drift"},
    "12 tasks of 150 episodes": {"tasks": 12},
    "80 tasks of 30": {"tasks": 80},
}
PARTS = {
    "random_codes": "Learned codes",
    "random_features": "Learned features",
    "shared_replay": "Its batch and window",
    "one_pace": "The latest code's pace",
    "every_output": "The choice of outputs",
    "no_clock": "The clock",
    "no_openings": "Openings",
    "no_optimism": "Searching",
    "no_tails": "Discounting rare, large errors",
    "no_joins": "Joining eras that agree",
}


@functools.cache
def main_runs() -> pd.DataFrame:
    archived = [summarised(own.runs, own.seconds) for own in map(study, ("retain", "paper"))]
    return pd.concat([*archived, stored("retain_others")]).sort_values("seed")


def _of(runs: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    return runs[(runs[list(wanted)] == pd.Series(wanted)).all(axis=1)]


def _final(runs: pd.DataFrame, env: str, **wanted: object) -> pd.Series:
    return _of(runs, env=env, **wanted)["all_tasks_return" if env in BY_RETURN else "all_tasks_error"]


def _seeds(values: pd.Series) -> str:
    return mean_and_seeds(list(values)) if len(values) else ""


def headline() -> str:
    envs = ("point", "rough_point", "reacher", "noisy_reacher", "motors")
    rows = {
        "The better of the paper's `3rl` and `srd`": ("3rl", "srd"),
        "[`scout`](docs/scout.md), which reads two fixed opening steps": ("scout",),
        "[`retain`](docs/retain.md#results)": ("retain",),
        "The oracle, which is given the task, on `retain`'s settings": ("matched_oracle",),
    }

    def best(env: str, agents: tuple[str, ...]) -> str:
        return f"{min(_final(main_runs(), env, agent=agent).mean() for agent in agents):.2f}"

    cells = ([title, *(best(env, agents) for env in envs)] for title, agents in rows.items())
    return markdown(["Final error over all tasks", *(TITLES[env] for env in envs)], cells)


def errors() -> str:
    rows = [
        [title, *(_seeds(_final(main_runs(), env, agent=agent)) for agent in ("retain", "matched_oracle"))]
        for env, title in BY_ERROR.items()
    ]
    return markdown(["`all_tasks_error` (each seed)", "`retain`", "The oracle"], rows)


def returns() -> str:
    rows = []
    for env, title in BY_RETURN.items():
        found = [_final(main_runs(), env, agent=agent) for agent in ("retain", "sac", "matched_oracle")]
        own, floor, ceiling = (seeds.mean() for seeds in found)
        rows.append([title, *map(_seeds, found), f"{(own - floor) / (ceiling - floor):.0%}"])
    header = ["`all_tasks_return` (each seed)", "`retain`", "`sac`", "The oracle", "Share of the way"]
    return markdown(header, rows)


def comparison() -> str:
    rows = [
        [title, *(number(_final(main_runs(), env, agent=agent).mean()) for agent in COMPARED)]
        for env, title in TITLES.items()
    ]
    return markdown(["", *(f"`{agent}`" for agent in COMPARED)], rows)


def costs() -> str:
    rows = []
    for env, title in TITLES.items():
        means = (
            _of(main_runs(), env=env).groupby("agent")[["online_return", "seconds"]].mean().reindex(COMPARED)
        )
        own, srd = means["seconds"][["retain", "srd"]]
        times = f"{own:.0f}" + (f" ({own / srd:.1f}×)" if srd > 0 else "")
        rows.append([title, *map(number, means["online_return"]), times])
    return markdown(["", *(f"`{agent}`" for agent in COMPARED), "`retain`'s seconds (over `srd`'s)"], rows)


def schedules() -> str:
    runs = stored("retain_schedules")
    rows = [
        [title, *(_seeds(_final(runs, env, **wanted)) for wanted in SCHEDULES.values())]
        for env, title in BY_ERROR.items()
        if env in set(runs["env"])
    ]
    return markdown(["`all_tasks_error` (each seed)", *SCHEDULES], rows)


def parts() -> str:
    runs = stored("retain_parts")
    rows = [
        [part, title, _seeds(_final(runs, env, agent=agent)), _seeds(_final(runs, env, agent="retain"))]
        for agent, part in PARTS.items()
        for env, title in (TITLES | {"short_point": "Short Point"}).items()
        if len(_of(runs, env=env, agent=agent))
    ]
    return markdown(["Part", "Benchmark", "Without it (each seed)", "With it"], rows)


def scout_parts() -> str:
    runs = pd.concat([main_runs(), stored("scout_parts")])
    agents = {
        "scout": "`scout`",
        "scout-no-scouting": "without scouting",
        "scout-no-standardising": "without standardising",
    }
    rows = [
        [
            title,
            *(
                _seeds(_of(runs, env="point", agent=agent)[name])
                for name in ("all_tasks_error", "probe_error")
            ),
        ]
        for agent, title in agents.items()
    ]
    return markdown(["Point", "`all_tasks_error` (each seed)", "`probe_error`"], rows)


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
