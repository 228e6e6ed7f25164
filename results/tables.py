"""The manual's tables, in Markdown, from the archived studies."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from results import claims
from results.claims import BENCHMARKS, CLAIMS, summary
from results.studies import paper_runs, study
from trl_crl.config.overrides import compose
from trl_crl.config.problem import held_out_goals
from trl_crl.config.typed import typed
from trl_crl.report.labels import method
from trl_crl.report.measures import estimate
from trl_crl.report.runs import Run

PAPER_AGENTS = ("sac", "3rl", "rd", "srd", "usrd")
HEADLINE = ("online_return", "online_error", "current_error", "all_tasks_error")
COMPARED = ("online_error", "current_error", "worst_task_error", "online_return", "probe_error")
MITIGATIONS = ("l2", "ewc", "mas", "distil_embedding", "distil_policy", "relabel")
PUBLISHED = {
    "semicircle": ("Semi-Circle", "94.2", "1,500 k"),
    "wind": ("Wind", "61; RESeL 65", "758 k"),
    "pendulum_v": ("Pendulum-V", "-168.7", "51 k"),
    "cheetah_vel": ("Cheetah-Vel", "-62; RESeL -33", "5,200 k"),
}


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


def mean_and_seeds(values: Sequence[float], show: Callable[[float], str] = number) -> str:
    return f"**{show(float(np.mean(values)))}** ({', '.join(map(show, values))})"


def mean_of(runs: Sequence[Run], measure: str) -> float:
    return float(estimate([(run.summary or {}).get(measure, np.nan) for run in runs]).mean)


def verdicts() -> str:
    rows = [
        [
            f"[{place}](#claim-{place})",
            text,
            *(f"**{claims.verdict(list(test(paper_runs, env)))}**" for env in BENCHMARKS),
        ]
        for place, (text, test) in enumerate(CLAIMS.items(), 1)
    ]
    return markdown(["", "Claim", *map(str.title, BENCHMARKS)], rows)


def claim(place: str) -> str:
    rows = [
        [
            f"{env.title()} {part.subject}",
            part.effect,
            "{} ({} to {})".format(*map(number, part.interval)),
            f"{part.side} {part.threshold}",
            part.verdict,
        ]
        for env in BENCHMARKS
        for part in list(CLAIMS.values())[int(place) - 1](paper_runs, env)
    ]
    return markdown(["Runs", "Effect", "Mean (95% interval)", "Claimed", "Verdict"], rows)


def paper_measures() -> str:
    rows = [
        [
            f"{env.title()} `{agent}`",
            *(mean_and_margin(summary(paper_runs(env, agent), name)) for name in HEADLINE),
        ]
        for env in BENCHMARKS
        for agent in (*PAPER_AGENTS, "oracle")
    ]
    return markdown(["", *(f"`{name}`" for name in HEADLINE)], rows)


def collapse() -> str:
    rows = [
        [
            f"{env.title()} `{agent}`",
            mean_and_margin(list(map(claims.peak_separation, runs))),
            *(
                mean_and_margin([run.summary.get(name, np.nan) for run in runs if run.summary])
                for name in ("embedding_separation", "encoder_dead_share", "embedding_kl")
            ),
        ]
        for env in BENCHMARKS
        for agent in claims.RECURRENT
        if (runs := paper_runs(env, agent))
    ]
    return markdown(["", "Peak separation", "Final separation", "Dead units", "KL (nats)"], rows)


def mitigations() -> str:
    rows = []
    for env in BENCHMARKS:
        found = {method(group.settings): group.runs for group in study("mitigations").groups()[env]}
        for name in ("leaky_srd", *(f"leaky_srd + {name}" for name in MITIGATIONS), "hybrid", "scout"):
            means = (number(mean_of(found[name], measure)) for measure in COMPARED)
            rows.append(
                [env.title(), f"`{name}`", mean_and_seeds(summary(found[name], "all_tasks_error")), *means]
            )
    return markdown(["", "", "`all_tasks_error` (each seed)", *(f"`{name}`" for name in COMPARED)], rows)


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
