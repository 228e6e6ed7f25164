"""The continual measures, from the checkpoint-by-task matrix."""

from collections.abc import Sequence

import numpy as np

from trl_crl.errors import RunError


def continual_measures(
    matrix: np.ndarray, blocks: Sequence[int], order: Sequence[int], unit: str
) -> dict[str, float | None]:
    """`matrix[i, task]` is a score after block `blocks[i]`, and block b trained on task `order[b]`.

    Only errors are better low, and forgetting is positive when scores got worse. A measure with no data is
    None, as all are for a matrix of nothing but NaN. Among other scores, a NaN is an error. A masked score
    is that of a task which was added later.
    """
    unknown, matrix = np.ma.getmaskarray(matrix), np.asarray(matrix, dtype=float)
    has_data = not (np.isnan(matrix) | unknown).all()
    if has_data and not (np.isfinite(matrix) | unknown).all():
        at, task = np.argwhere(~np.isfinite(matrix) & ~unknown)[0].tolist()
        raise RunError(f"The {unit} of task {task} after block {blocks[at]} is {matrix[at, task]}.")
    worse = 1 if unit == "error" else -1
    last = matrix[-1]
    current = [row[order[block]] for row, block in zip(matrix, blocks, strict=True)]
    upcoming = [
        matrix[cell] for at, block in enumerate(blocks[:-1]) if not unknown[cell := (at, order[block + 1])]
    ]
    learned = {order[block]: score for block, score in zip(blocks, current, strict=True)}
    lost = [worse * (last[task] - score) for task, score in learned.items() if task != order[blocks[-1]]]
    parts: dict[str, Sequence[float] | np.ndarray] = {
        f"current_{unit}": current,
        f"all_tasks_{unit}": last,
        f"worst_task_{unit}": [worse * np.max(worse * last)],
        "forgetting" if unit == "error" else f"forgetting_{unit}": lost,
        f"next_task_{unit}": upcoming,
    }
    return {name: mean(values) if has_data else None for name, values in parts.items()}


def mean(values: Sequence[float | None] | np.ndarray) -> float | None:
    """The mean of the values that are not None, or None if there are none. A NaN is an error."""
    known = np.array([value for value in values if value is not None], dtype=float)
    if np.isnan(known).any():
        raise RunError(f"Cannot average scores of which {np.isnan(known).sum()} in {known.size} are NaN.")
    return float(known.mean()) if known.size else None
