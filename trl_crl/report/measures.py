"""The measures in `summary.json`, and their interval over seeds."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

ERRORS = [
    "online_error",
    "current_error",
    "all_tasks_error",
    "worst_task_error",
    "forgetting",
    "next_task_error",
]
RETURNS = [
    "online_return",
    "current_return",
    "all_tasks_return",
    "worst_task_return",
    "forgetting_return",
    "next_task_return",
]
DIAGNOSTICS = [
    "embedding_separation",
    "embedding_separation_relative",
    "embedding_drift",
    "embedding_drift_relative",
    "embedding_drift_fixed",
    "probe_error",
    "encoder_dead_share",
    "embedding_kl",
]
MEASURES = ERRORS + RETURNS + DIAGNOSTICS
MOMENTS = ("online", "current", "all_tasks", "worst_task", "forgetting", "next_task")
RESAMPLES = 2000


def families(names: Collection[str]) -> dict[str, list[str]]:
    """Those of `names` that are measures, by family. Each number in an env's info has a family."""
    units = [name.removeprefix("online_") for name in names if name.startswith("online_")]
    further = {
        unit: [f"{moment}_{unit}" for moment in MOMENTS] for unit in units if unit not in ("error", "return")
    }
    known = {
        "Success": [*further.pop("success", []), "forward_transfer"],
        "Errors": ERRORS,
        "Returns": RETURNS,
        "Held-out tasks": [name for name in names if name.startswith("held_out_")],
        "Embeddings": DIAGNOSTICS,
        "Plasticity": ["dormant_share"],
        **{f"Info: {unit}": measures for unit, measures in further.items()},
    }
    # The paper's measures keep their columns, with or without values.
    kept = {
        title: [name for name in members if name in names or name in MEASURES]
        for title, members in known.items()
    }
    return {title: members for title, members in kept.items() if members}


class Estimate(NamedTuple):
    seeds: np.ndarray
    mean: np.ndarray
    margin: np.ndarray  # half the width of the 95% t-interval; NaN with fewer than two seeds


def estimate(values: ArrayLike) -> Estimate:
    """Summarise a seeds-by-anything array down its columns. NaN marks a seed that has no value."""
    samples = np.asarray(values, dtype=float)
    seeds = np.count_nonzero(~np.isnan(samples), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(samples, axis=0) / seeds
        if len(samples) < 2:
            return Estimate(seeds, mean, np.full_like(mean, np.nan))
        # Imported here because the report of a single run, which ends every training, has no intervals.
        from scipy.special import stdtrit

        variance = np.nansum((samples - mean) ** 2, axis=0) / (seeds - 1)
        return Estimate(seeds, mean, stdtrit(seeds - 1, 0.975) * np.sqrt(variance / seeds))


def interquartile_mean(strata: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """The mean of the middle half of all the values, and its 95% interval by a bootstrap within each stratum.

    There is no interval if a stratum has one value.
    """

    def middle(samples: np.ndarray) -> np.ndarray:
        cut = samples.shape[-1] // 4
        return np.sort(samples)[..., cut : samples.shape[-1] - cut].mean(-1)

    value = float(middle(np.concatenate(strata)))
    if min(map(len, strata)) < 2:
        return value, np.nan, np.nan
    rng = np.random.default_rng(0)
    resampled = np.concatenate([rng.choice(values, (RESAMPLES, len(values))) for values in strata], -1)
    low, high = np.quantile(middle(resampled), [0.025, 0.975]).tolist()
    return value, low, high
