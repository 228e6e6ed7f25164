"""A numeric test for each of the paper's claims, on each benchmark.

A claim is a set of parts. A part takes one number from each seed, and sets the 95% t-interval of their mean
against a threshold.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from trl_crl.report.measures import estimate
from trl_crl.report.runs import Run

BENCHMARKS = ("point", "reacher")
WITH_RECENCY = ("3rl", "rd", "srd")
RECURRENT = (*WITH_RECENCY, "usrd")
COLLAPSING = {"point": RECURRENT, "reacher": ("3rl", "rd")}
# The runs of (benchmark, agent), or of `rd` on Point at one β, in order of seed.
Lookup = Callable[..., Sequence[Run]]
Verdict = Literal["not reproduced", "inconclusive", "reproduced", "not claimed"]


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
    def verdict(self) -> Verdict:
        """Decided only if the interval lies wholly on one side of the threshold."""
        _, low, high = self.interval
        side = "<" if high < self.threshold else ">" if low > self.threshold else None
        return "inconclusive" if side is None else "reproduced" if side == self.side else "not reproduced"


def verdict(parts: Sequence[Part]) -> Verdict:
    """That of the weakest part. The paper makes some claims of one benchmark alone."""
    return min((part.verdict for part in parts), key=get_args(Verdict).index, default="not claimed")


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


def _separations(run: Run) -> np.ndarray:
    """The distance between opposite tasks' embeddings, in each tenth of the run."""
    return np.array(
        [part.mean() for part in np.array_split(run.diagnostics["embedding_separation"].to_numpy(), 10)]
    )


def peak_separation(run: Run) -> float:
    return max(_separations(run).max(), np.finfo(float).tiny)


def separation_left(run: Run) -> float:
    """That of the last tenth, over the peak."""
    return _separations(run)[-1] / peak_separation(run)


def separation_gained(run: Run) -> float:
    """The share of the peak that came after the first tenth."""
    return np.ptp(np.maximum.accumulate(_separations(run))) / peak_separation(run)


def drift_per_separation(run: Run) -> float:
    """The drift of fixed episodes in the second half of the run, over the peak."""
    return run.diagnostics["embedding_drift_fixed"][len(run.diagnostics) // 2 :].mean() / peak_separation(run)


def summary(runs: Sequence[Run], measure: str) -> list[float]:
    return [run.summary[measure] for run in runs if run.summary]


def sac_worsens(runs: Lookup, env: str) -> Iterator[Part]:
    for name, shares in (("first quarter", (0, 0.25)), ("last tenth", (0.9, 1))):
        rises = [training_error(run, 0.25, 0.75) - training_error(run, *shares) for run in runs(env, "sac")]
        yield Part("`sac`", f"training error, middle half minus {name}", rises, ">", 0.05)


def keep_up(runs: Lookup, env: str) -> Iterator[Part]:
    for agent in WITH_RECENCY:
        yield Part(f"`{agent}`", "current error", summary(runs(env, agent), "current_error"), "<", 0.25)


def stay_flat(runs: Lookup, env: str) -> Iterator[Part]:
    for agent in RECURRENT:
        yield Part(
            f"`{agent}`", "gain over all tasks", list(map(all_tasks_gain, runs(env, agent))), "<", 0.25
        )


def collapse(runs: Lookup, env: str) -> Iterator[Part]:
    for agent in COLLAPSING[env]:
        yield Part(f"`{agent}`", "separation left", list(map(separation_left, runs(env, agent))), "<", 0.25)


def come_apart(runs: Lookup, env: str) -> Iterator[Part]:
    for agent in COLLAPSING[env]:
        yield Part(
            f"`{agent}`", "separation gained", list(map(separation_gained, runs(env, agent))), ">", 0.5
        )


def srd_drifts(runs: Lookup, env: str) -> Iterator[Part]:
    if "srd" not in COLLAPSING[env]:
        own = runs(env, "srd")
        yield Part("`srd`", "separation left", list(map(separation_left, own)), ">", 0.25)
        yield Part("`srd`", "drift per separation", list(map(drift_per_separation, own)), ">", 0.1)


def recency_matters(runs: Lookup, env: str) -> Iterator[Part]:
    pairs = {"`usrd` against `srd`": (runs(env, "usrd"), runs(env, "srd"))}
    if env == "point":
        pairs["`rd`, β 0 against 0.75"] = runs(env, "rd", 0), runs(env, "rd", 0.75)
    for subject, sides in pairs.items():
        without, with_recency = (np.array(summary(side, "online_return")) for side in sides)
        lost = (with_recency - without) / np.abs(with_recency)
        yield Part(subject, "share of training return lost", list(lost), ">", 0.25)


CLAIMS: dict[str, Callable[[Lookup, str], Iterator[Part]]] = {
    "SAC gets worse as the sequence goes on, and recovers only as the goal comes back round": sac_worsens,
    "Recurrent agents keep up with the current task": keep_up,
    "Their performance over all tasks stays flat: they forget": stay_flat,
    "The distance between opposite tasks' embeddings falls to zero, except for `srd` on Reacher": collapse,
    "Before it falls, that distance rises": come_apart,
    "On Reacher, `srd`'s embeddings drift instead": srd_drifts,
    "Without the recency buffer, the reward gained during training drops sharply": recency_matters,
}
