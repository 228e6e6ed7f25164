"""The continual measures, from the checkpoint-by-task matrix."""

from collections.abc import Sequence
from typing import Literal

import numpy as np


def continual_measures(
    matrix: np.ndarray, blocks: Sequence[int], order: Sequence[int], unit: Literal["error", "return"]
) -> dict[str, float | None]:
    """`matrix[i, task]` is a score after block `blocks[i]`, and block b trained on task `order[b]`.

    Forgetting is positive when scores got worse, in either unit. A measure with no data is None.
    """
    worse = 1 if unit == "error" else -1
    last = matrix[-1]
    current = [row[order[block]] for row, block in zip(matrix, blocks, strict=True)]
    upcoming = [row[order[block + 1]] for row, block in zip(matrix[:-1], blocks, strict=False)]
    learned = {order[block]: score for block, score in zip(blocks, current, strict=True)}
    lost = [worse * (last[task] - score) for task, score in learned.items() if task != order[blocks[-1]]]
    return {
        f"current_{unit}": mean(current),
        f"all_tasks_{unit}": mean(last),
        f"worst_task_{unit}": mean([worse * np.max(worse * last)]),
        "forgetting" if unit == "error" else "forgetting_return": mean(lost),
        f"next_task_{unit}": mean(upcoming),
    }


def mean(values: Sequence[float | None] | np.ndarray) -> float | None:
    """The mean of the values that are not NaN or None, or None if there are none."""
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    return float(known.mean()) if known.size else None
