"""The manual's tables, in Markdown, from the archived studies."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from results import claims
from results.claims import BENCHMARKS, CLAIMS, summary
from results.studies import FOLDER, paper_runs, study
from trl_crl.config.overrides import compose
from trl_crl.config.problem import held_out_goals
from trl_crl.config.typed import typed
from trl_crl.report.labels import method
from trl_crl.report.measures import MEASURES, estimate
from trl_crl.report.optimum import optimum_of
from trl_crl.report.runs import Run

PAPER_AGENTS = ("sac", "3rl", "rd", "srd", "usrd")
BOUNDS = {"all_tasks_error": (0.10, 0.15), "worst_task_error": (0.30, 0.40), "current_error": (0.05, 0.10)}
COMPARED = ("online_error", "current_error", "worst_task_error", "online_return", "probe_error")
MITIGATIONS = ("l2", "ewc", "mas", "distil_embedding", "distil_policy", "relabel")
WEIGHTS = (0.01, 0.1, 1, 10)
PUBLISHED = {
    "semicircle": ("Semi-Circle", "94.2", "1,500 k"),
    "wind": ("Wind", "61; RESeL 65", "758 k"),
    "pendulum_v": ("Pendulum-V", "-168.7", "51 k"),
    "cheetah_vel": ("Cheetah-Vel", "-62; RESeL -33", "5,200 k"),
}
Rows = Mapping[str, Sequence[Run]]


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def number(value: float, like: float | None = None) -> str:
    """With fewer decimals as the value, or `like`, gets larger."""
    size = abs(value if like is None else like)
    return "" if np.isnan(value) else f"{value:.{3 if size < 2 else 2 if size < 20 else 1}f}"


def mean_and_margin(values: Sequence[float]) -> str:
    _, mean, margin = map(float, estimate(values))
    return number(mean) + ("" if np.isnan(margin) else f" ± {number(margin, like=mean)}")


def mean_and_seeds(values: Sequence[float]) -> str:
    return f"**{number(float(np.mean(values)))}** ({', '.join(map(number, values))})"


def mean_of(runs: Sequence[Run], measure: str) -> float:
    return float(estimate([(run.summary or {}).get(measure, np.nan) for run in runs]).mean)


def verdicts() -> str:
    rows = []
    for place, (text, test) in enumerate(CLAIMS.items(), 1):
        parts = list(test(paper_runs))
        passed = f"{sum(part.passes for part in parts)} of {len(parts)}"
        rows.append([f"[{place}](#claim-{place})", text, f"**{claims.verdict(parts)}**", passed])
    return markdown(["", "Claim", "Verdict", "Parts passed"], rows)


def claim(place: str) -> str:
    rows = [
        [
            part.subject,
            part.effect,
            "{} ({} to {})".format(*map(number, part.interval)),
            f"{part.side} {part.threshold}",
            "yes" if part.passes else "no",
        ]
        for part in list(CLAIMS.values())[int(place) - 1](paper_runs)
    ]
    return markdown(["Runs", "Effect", "Mean (95% interval)", "Claimed", "Passes"], rows)


def every_measure() -> str:
    agents, rows = (*PAPER_AGENTS, "oracle"), []
    for env in BENCHMARKS:
        optimum = optimum_of(paper_runs(env, "oracle"), study("paper").optima)
        assert optimum is not None
        scores = [np.array(list(group.scores().values())) for group in study("paper").groups()[env]]
        for column, measure in enumerate(MEASURES):
            cells = [mean_and_margin(list(seeds[:, column])) for seeds in scores]
            rows.append([env.title(), f"`{measure}`", *cells, number(optimum.scores()[column])])
    return markdown(["Benchmark", "Measure", *(f"`{agent}`" for agent in agents), "optimum"], rows)


def readings() -> str:
    effects = claims.all_tasks_gain, claims.separation_left, claims.drift_per_separation
    others = {"K = 50": {"agent__encoder__context": 50}, "KL weight 1": {"agent__kl_weight": 1}}
    rows = []
    for env in BENCHMARKS:
        tried = others | ({"β = 0.8": {"replay__beta": 0.8}} if env == "reacher" else {})
        for agent in claims.WITH_RECENCY:
            found = {name: study("readings").select(env, agent, **keys) for name, keys in tried.items()}
            for name, runs in ({"ours": paper_runs(env, agent)[:3]} | found).items():
                if runs:
                    cells = [mean_and_seeds(summary(runs, "current_error"))]
                    cells += [number(mean_of(runs, name)) for name in ("all_tasks_error", "probe_error")]
                    cells += [number(np.mean(list(map(effect, runs)))) for effect in effects]
                    rows.append([f"{env.title()} `{agent}`", name, *cells])
    header = ["`current_error` (each seed)", "`all_tasks_error`", "`probe_error`", "Gain over all tasks"]
    return markdown(["Runs", "Reading", *header, "Separation left", "Drift per separation"], rows)


def scout_targets() -> str:
    rows: dict[str, list[str]] = {}
    for side, env in enumerate(BENCHMARKS):
        runs = study("scout").select(env, "scout")
        targets = {measure: f"≤ {bounds[side]:.2f}" for measure, bounds in BOUNDS.items()}
        for measure, best, sign in (("online_error", min, "≤"), ("online_return", max, "≥")):
            value, agent = best((mean_of(paper_runs(env, agent), measure), agent) for agent in PAPER_AGENTS)
            targets[measure] = f"{sign} {number(value)} (`{agent}`)"
        for measure, target in targets.items():
            rows.setdefault(f"`{measure}`", []).extend([mean_and_margin(summary(runs, measure)), target])
        own, srd = study("scout").mean_seconds(runs), study("paper").mean_seconds(paper_runs(env, "srd"))
        rows.setdefault("Seconds a run", []).extend([f"{own:.0f}", f"≤ {2 * srd:.0f} (twice `srd`)"])
    header = ["", "Point", "Target", "Reacher", "Target"]
    return markdown(header, ([name, *cells] for name, cells in rows.items()))


def comparison(rows_of: Callable[[str], Rows], measures: Sequence[str] = COMPARED) -> str:
    rows = [
        [
            env.title(),
            name,
            mean_and_seeds(summary(runs, "all_tasks_error")),
            *(number(mean_of(runs, measure)) for measure in measures),
        ]
        for env in BENCHMARKS
        for name, runs in rows_of(env).items()
    ]
    return markdown(["", "", "`all_tasks_error` (each seed)", *(f"`{name}`" for name in measures)], rows)


def beside_scout(name: str, env: str, selections: Mapping[str, Mapping[str, object]]) -> Rows:
    """Each selection of a study's runs, after `scout` on the same seeds."""
    rows = {
        label: study(name).select(env, **{"agent": "scout", **keys}) for label, keys in selections.items()
    }
    seeds = {run.seed for runs in rows.values() for run in runs}
    return {"`scout`": [run for run in study("scout").select(env, "scout") if run.seed in seeds], **rows}


def mitigations() -> str:
    def rows(env: str) -> Rows:
        runs = {method(group.settings): group.runs for group in study("mitigations").groups()[env]}
        names = ("srd", *(f"srd + {name}" for name in MITIGATIONS), "hybrid", "scout")
        return {f"`{name}`": runs[name] for name in names}

    return comparison(rows)


def ablation() -> str:
    selections = {
        "without scouting": {"agent": "scout-no-scouting"},
        "reading 10 steps": {"agent": "scout-long-context"},
        "without standardising": {"agent": "scout-no-standardising"},
        "with a variational encoder": {"agent": "scout-variational"},
        "with the paper's agents' SAC settings": {"agent": "scout-shared-sac"},
    }
    reacher_only = {
        "with two layers": {"agent": "scout-two-layers"},
        "with the paper's window": {"agent": "scout-narrow-window"},
    }
    return comparison(
        lambda env: beside_scout("ablation", env, selections | (reacher_only if env == "reacher" else {}))
    )


def schedules() -> str:
    selections: dict[str, dict[str, object]] = {
        "backwards": {"schedule__turns": -1},
        "starting at 2 radians": {"schedule__start_angle": 2},
        "shuffled": {"schedule__name": "shuffled"},
        "12 tasks of 150 episodes": {"schedule__tasks": 12},
    }
    return comparison(lambda env: beside_scout("schedules", env, selections), COMPARED[:3])


def controls() -> str:
    selections = {
        "`3rl` with the aids": {"agent": "aided_3rl"},
        "`srd` with the aids": {"agent": "aided_srd"},
        "`scout`, all tasks at once": {"schedule__name": "interleaved"},
        "`scout`, a tenth of the replay": {"replay__name": "reservoir"},
    }
    return comparison(lambda env: beside_scout("controls", env, selections))


def between() -> str:
    groups = pd.read_csv(FOLDER / "between.csv").groupby(["env", "agent"], sort=False)
    rows = [
        [env.title(), f"`{agent}`", *(mean_and_margin(list(seeds[key])) for key in seeds.columns[-2:])]
        for (env, agent), seeds in groups
    ]
    return markdown(["", "", "Mean error", "Worst error"], rows)


def benchmark(env: str, unit: str) -> str:
    measures = [f"{when}_{unit}" for when in ("current", "worst_task", "online")]
    rows = [
        [
            f"`{group.agent}`",
            mean_and_seeds(summary(group.runs, f"all_tasks_{unit}")),
            *(number(mean_of(group.runs, measure)) for measure in measures),
            f"{study('benchmarks').mean_seconds(group.runs):.0f}",
        ]
        for group in study("benchmarks").groups()[env]
    ]
    header = ["Agent", f"`all_tasks_{unit}` (each seed)", *(f"`{name}`" for name in measures), "Seconds"]
    return markdown(header, rows)


def published() -> str:
    rows = []
    for env, (title, theirs, their_steps) in PUBLISHED.items():
        runs = study("published").select(env, "recurrent")
        returns = summary(runs, "all_tasks_return" if env == "pendulum_v" else "held_out_return")
        ours = mean_and_seeds(returns)
        if env == "wind":
            ours += (
                f", which is {np.mean(returns / np.array(list(map(wind_ceiling, runs)))):.1%} of the ceiling"
            )
        steps = max(run.episodes["env_steps"].max() for run in runs)
        minutes = max(study("published").seconds[run] for run in runs) / 60
        rows.append([title, ours, theirs, f"{steps / 1000:,.0f} k", their_steps, f"{minutes:.1f}"])
    return markdown(["", "Our return (each seed)", "Published", "Our steps", "Theirs", "Our minutes"], rows)


def wind_ceiling(run: Run) -> float:
    """The mean return on its held-out tasks, at full speed to the goal's near edge and then staying."""
    winds = held_out_goals(typed(compose("variant=wind", f"seed={run.seed}")))
    return float(np.mean([76 - math.ceil(0.97 / (0.1 + wind[1])) for wind in winds]))


def strengths() -> str:
    """Each mitigation at each weight that was tried, with the best by `strength_score` in bold."""
    rows = []
    for env in BENCHMARKS:
        for name in MITIGATIONS:
            key = f"mitigation.{name}.weight"
            runs = [study("strengths").select(env, "srd", **{key: weight})[0] for weight in WEIGHTS]
            cells = [
                " / ".join(number(mean_of([run], f"{when}_error")) for when in ("current", "all_tasks"))
                for run in runs
            ]
            best = runs.index(min(runs, key=strength_score))
            cells[best] = f"**{cells[best]}**"
            rows.append([env.title(), f"`{name}`", *cells])
    return markdown(["", "", *map(str, WEIGHTS)], rows)


def strength_score(run: Run) -> float:
    return mean_of([run], "current_error") + 2 * mean_of([run], "all_tasks_error")
