"""The measures in `summary.json`, and their interval over seeds."""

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
]
HELD_OUT = ["held_out_error", "held_out_return"]
FAMILIES = {"Errors": ERRORS, "Returns": RETURNS, "Held-out tasks": HELD_OUT, "Embeddings": DIAGNOSTICS}
MEASURES = ERRORS + RETURNS + DIAGNOSTICS + HELD_OUT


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
