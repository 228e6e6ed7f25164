"""Intervals against scipy.stats, and what reaches a spreadsheet."""

import numpy as np
import pytest
from scipy import stats

from trl_crl.report.tables import Table, group_estimates, paired_differences


def runs(agent, values):
    return [
        {"agent": agent, "seed": seed, "summary": {"forgetting": value}} for seed, value in values.items()
    ]


def forgetting(estimates):
    return [row for row in estimates.long().rows if "forgetting" in row]


def test_interval_is_the_t_interval_over_seeds_that_have_a_value(sweep):
    groups = sweep(*runs("sac", {0: 0.1, 1: 0.5, 2: None, 3: 0.2}), {"seed": 4, "finished": False})["point"]
    ((_, _, seeds, *numbers),) = forgetting(group_estimates(groups))
    assert seeds == 3
    assert numbers == pytest.approx([0.8 / 3, *stats.ttest_1samp([0.1, 0.5, 0.2], 0).confidence_interval()])


def test_one_seed_has_a_mean_and_no_interval(sweep):
    ((_, _, seeds, mean, low, high),) = forgetting(group_estimates(sweep(*runs("sac", {0: 0.25}))["point"]))
    assert (seeds, mean) == (1, 0.25)
    assert np.isnan([low, high]).all()


def test_comparison_pairs_the_seeds_that_both_groups_have(sweep):
    sac, srd = {0: 9.0, 1: 1.0, 2: 2.0, 3: 4.0}, {1: 0.5, 2: 1.8, 3: 3.0, 4: -9.0}
    (row,) = forgetting(paired_differences(sweep(*runs("sac", sac), *runs("srd", srd))["point"]))
    assert row[:4] == ["srd", "sac", "forgetting", 3]
    interval = stats.ttest_rel([0.5, 1.8, 3.0], [1.0, 2.0, 4.0]).confidence_interval()
    assert row[4:] == pytest.approx([-1.7 / 3, *interval])


def test_csv_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    Table(["=a", "b"], [["@x", -1.5], [" +1", np.nan], ["-2+3", "plain"]]).write_csv(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines() == ["'=a,b", "'@x,-1.5", "' +1,", "'-2+3,plain"]
