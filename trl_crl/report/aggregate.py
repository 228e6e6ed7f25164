"""One score for each method, across benchmarks (Agarwal et al., 2021)."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from trl_crl.report.groups import Group
from trl_crl.report.measures import interquartile_mean
from trl_crl.report.tables import Table

MEASURE, FLOOR, CEILING = "all_tasks_return", "sac", "oracle"


def across_benchmarks(envs: Mapping[str, Sequence[Group]]) -> Table:
    """For each label that is in every benchmark, its normalised scores, and their interquartile mean.

    A score of 0 is the mean of `sac`, and 1 that of the oracle. Where either is missing, or `sac` is no
    worse, they are the worst and the best mean in that benchmark.
    """
    scores = {env: found for env, groups in envs.items() if (found := _normalised(groups))}
    labels = Counter(label for found in scores.values() for label in found)
    rows = []
    for label in (label for label, count in labels.items() if count == len(scores) > 1):
        strata = [found[label] for found in scores.values()]
        rows.append([label, *interquartile_mean(strata), *(float(seeds.mean()) for seeds in strata)])
    return Table(["group", "iqm", "low", "high", *scores], rows)


def _normalised(groups: Sequence[Group]) -> dict[str, np.ndarray]:
    scored = [group for group in groups if group.finished and not group.runs[0].from_scratch]
    values = {group: np.concatenate(list(group.scores([MEASURE]).values())) for group in scored}
    means = {group: seeds.mean() for group, seeds in values.items()}
    low, high = ([means[group] for group in scored if group.agent == name] for name in (FLOOR, CEILING))
    if not (low and high and min(low) < max(high)):
        low = high = list(means.values())
    if not low or min(low) == max(high):
        return {}
    return {group.label: (seeds - min(low)) / (max(high) - min(low)) for group, seeds in values.items()}
