"""A numeric test for each of the paper's claims.

A claim is a set of parts. A part takes one number from each seed, and passes if the 95% t-interval of
their mean lies wholly on the claimed side of a threshold.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trl_crl.report.measures import estimate
from trl_crl.report.runs import Run

BENCHMARKS = ("point", "reacher")
WITH_RECENCY = ("3rl", "rd", "srd")
RECURRENT = (*WITH_RECENCY, "usrd")
# The runs of (benchmark, agent), or of `rd` on Point at one β, in order of seed.
Lookup = Callable[..., Sequence[Run]]


@dataclass(frozen=True)
class Part:
    subject: str
    effect: str
    values: Sequence[float]
    side: Literal["<", ">"]
    threshold: float

    @property
    def interval(self) -> tuple[float, float, float]:
        _, mean, margin = estimate(self.values)
        return float(mean), float(mean - margin), float(mean + margin)

    @property
    def passes(self) -> bool:
        _, low, high = self.interval
        return high < self.threshold if self.side == "<" else low > self.threshold


def verdict(parts: Sequence[Part]) -> str:
    passed = sum(part.passes for part in parts)
    return "holds" if passed == len(parts) else "holds in part" if passed else "does not hold"


def training_error(run: Run, start: float, end: float) -> float:
    """The mean between two shares of the run, without the first task, which is learned from nothing."""
    episodes = run.episodes
    share = episodes["episode"] / len(episodes)
    later_task = episodes["task"] != episodes["task"].iloc[0]
    return episodes["error"][(share > start) & (share <= end) & later_task].mean()


def all_tasks_gain(run: Run) -> float:
    """The error over all tasks in the first quarter of the evaluations, minus that at the end."""
    curve = run.evaluation.groupby("episode")["error"].mean().to_numpy()
    return curve[: len(curve) // 4].mean() - curve[-1]


def separation_left(run: Run) -> float:
    """The distance between opposite tasks' embeddings in the last tenth of the run, over its peak."""
    curve = run.diagnostics["embedding_separation"].to_numpy()
    return curve[-max(1, len(curve) // 10) :].mean() / curve.max()


def drift_per_separation(run: Run) -> float:
    """In the second half of the run, the drift of fixed episodes over the separation of opposite tasks."""
    late = run.diagnostics[len(run.diagnostics) // 2 :]
    return late["embedding_drift_fixed"].mean() / late["embedding_separation"].mean()


def summary(runs: Sequence[Run], measure: str) -> list[float]:
    return [run.summary[measure] for run in runs if run.summary]


def sac_worsens(runs: Lookup) -> Iterator[Part]:
    for env in BENCHMARKS:
        for name, shares in (("first quarter", (0, 0.25)), ("last tenth", (0.9, 1))):
            rises = [
                training_error(run, 0.25, 0.75) - training_error(run, *shares) for run in runs(env, "sac")
            ]
            yield Part(f"{env} sac", f"training error, middle half minus {name}", rises, ">", 0)


def keep_up(runs: Lookup) -> Iterator[Part]:
    for env in BENCHMARKS:
        for agent in WITH_RECENCY:
            yield Part(
                f"{env} {agent}", "current error", summary(runs(env, agent), "current_error"), "<", 0.25
            )


def stay_flat(runs: Lookup) -> Iterator[Part]:
    for env in BENCHMARKS:
        for agent in RECURRENT:
            gains = list(map(all_tasks_gain, runs(env, agent)))
            yield Part(f"{env} {agent}", "gain over all tasks", gains, "<", 0.25)


def collapse(runs: Lookup, env: str, agents: Sequence[str]) -> Iterator[Part]:
    for agent in agents:
        own = runs(env, agent)
        yield Part(f"{env} {agent}", "separation left", list(map(separation_left, own)), "<", 0.25)
        # Half the error of guessing. Unlike a distance, it ignores the embedding's scale.
        yield Part(f"{env} {agent}", "probe error", summary(own, "probe_error"), ">", round(2 / np.pi, 2))


def srd_drifts(runs: Lookup) -> Iterator[Part]:
    own = runs("reacher", "srd")
    yield Part("reacher srd", "separation left", list(map(separation_left, own)), ">", 0.25)
    yield Part("reacher srd", "drift per separation", list(map(drift_per_separation, own)), ">", 0.1)


def recency_matters(runs: Lookup) -> Iterator[Part]:
    pairs = {"point rd, β 0 against 0.75": (runs("point", "rd", 0), runs("point", "rd", 0.75))}
    pairs |= {f"{env} usrd against srd": (runs(env, "usrd"), runs(env, "srd")) for env in BENCHMARKS}
    for subject, sides in pairs.items():
        without, with_recency = (np.array(summary(side, "online_return")) for side in sides)
        lost = (with_recency - without) / np.abs(with_recency)
        yield Part(subject, "share of training return lost", list(lost), ">", 0.25)


CLAIMS: dict[str, Callable[[Lookup], Iterator[Part]]] = {
    "SAC gets worse as the sequence goes on, and recovers only as the goal comes back round": sac_worsens,
    "Recurrent agents keep up with the current task": keep_up,
    "Their performance over all tasks stays flat: they forget": stay_flat,
    "On Point, the embeddings of opposite tasks collapse for every recurrent agent": lambda runs: collapse(
        runs, "point", RECURRENT
    ),
    "On Reacher, `3rl` and `rd` collapse": lambda runs: collapse(runs, "reacher", ("3rl", "rd")),
    "On Reacher, `srd` drifts instead": srd_drifts,
    "Without the recency buffer, the reward gained during training drops sharply": recency_matters,
}
