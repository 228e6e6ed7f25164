from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from results import claims


@pytest.mark.parametrize("seed", range(20))
def test_a_part_is_decided_as_a_t_test_is(seed):
    values = np.random.default_rng(seed).normal(seed / 5 - 2, 1, 10)
    test = stats.ttest_1samp(values, 0.1)
    for side, sign in (("<", -1), (">", 1)):
        decided = "reproduced" if sign * test.statistic > 0 else "not reproduced"
        assert claims.Part("", "", list(values), side, 0.1).verdict == (
            decided if test.pvalue < 0.05 else "inconclusive"
        )


def test_a_claim_is_as_strong_as_its_weakest_part():
    yes, no, unsure = (claims.Part("", "", [1, 1.1, 0.9], *test) for test in ((">", 0), ("<", 0), (">", 1)))
    verdicts = [claims.verdict(parts) for parts in ([yes, yes], [yes, unsure], [yes, no, unsure], [])]
    assert verdicts == ["reproduced", "inconclusive", "not reproduced", "not claimed"]


def test_effects_on_a_run_that_is_worked_by_hand():
    run = SimpleNamespace(
        episodes=pd.DataFrame({"episode": [1, 2, 3, 4], "task": [0, 1, 2, 3], "error": [9, 1, 3, 5]}),
        evaluation=pd.DataFrame({"episode": np.repeat([1, 2, 3, 4], 2), "error": [1, 3, 9, 9, 9, 9, 0, 1]}),
        diagnostics=pd.DataFrame(
            {
                "embedding_separation": [1, 3, 4, 12, *[3] * 14, 0, 2],
                "embedding_drift_fixed": [np.nan, *[9] * 9, *[3, 5] * 5],
            }
        ),
    )
    assert claims.training_error(run, 0, 0.75) == 2
    assert claims.all_tasks_gain(run) == 1.5
    assert claims.separation_left(run) == 1 / 8
    assert claims.separation_gained(run) == 6 / 8
    assert claims.drift_per_separation(run) == 4 / 8
    run.diagnostics *= 0
    assert claims.separation_left(run) == claims.separation_gained(run) == 0
