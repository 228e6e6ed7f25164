from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from results import claims


@pytest.mark.parametrize("seed", range(20))
def test_a_part_passes_as_a_one_sided_t_test_does(seed):
    values = np.random.default_rng(seed).normal(seed / 10 - 1, 1, 10)
    for side, alternative in (("<", "less"), (">", "greater")):
        expected = stats.ttest_1samp(values, 0.1, alternative=alternative).pvalue < 0.025
        assert claims.Part("", "", list(values), side, 0.1).passes == expected


def test_a_verdict_needs_every_part():
    yes, no = (claims.Part("", "", [1, 1.1, 0.9], side, 0) for side in "><")
    verdicts = [claims.verdict(parts) for parts in ([yes, yes], [yes, no], [no, no])]
    assert verdicts == ["holds", "holds in part", "does not hold"]


def test_effects_on_a_run_that_is_worked_by_hand():
    run = SimpleNamespace(
        episodes=pd.DataFrame({"episode": [1, 2, 3, 4], "task": [0, 1, 2, 3], "error": [9, 1, 3, 5]}),
        evaluation=pd.DataFrame({"episode": np.repeat([1, 2, 3, 4], 2), "error": [1, 3, 9, 9, 9, 9, 0, 1]}),
        diagnostics=pd.DataFrame(
            {"embedding_separation": [2, 8, 3, 1], "embedding_drift_fixed": [np.nan, 9, 4, 8]}
        ),
    )
    assert claims.training_error(run, 0, 0.75) == 2
    assert claims.all_tasks_gain(run) == 1.5
    assert claims.separation_left(run) == 1 / 8
    assert claims.drift_per_separation(run) == 3
