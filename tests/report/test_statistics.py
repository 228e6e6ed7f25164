"""Interquartile means, normalised scores, forward transfer and rounding, on cases worked by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.envs.test_sequence import COUNTERS, SMALL
from tests.report.synthetic import write_run
from trl_crl.api import train
from trl_crl.report import write_report
from trl_crl.report.aggregate import across_benchmarks
from trl_crl.report.archive import pack
from trl_crl.report.groups import group_runs
from trl_crl.report.measures import interquartile_mean
from trl_crl.report.numbers import latex, rounded
from trl_crl.report.runs import load_runs


def test_interquartile_mean_and_its_interval_agree_with_scipy():
    rng = np.random.default_rng(0)
    strata = rng.normal(0, 1, 9), rng.normal(5, 1, 12)
    theirs = stats.bootstrap(
        strata,
        lambda *each: stats.trim_mean(np.concatenate(each), 0.25),
        method="percentile",
        n_resamples=2000,
        rng=rng,
    )
    value, *interval = interquartile_mean(strata)
    assert value == pytest.approx(stats.trim_mean(np.concatenate(strata), 0.25))
    assert interval == pytest.approx(theirs.confidence_interval, abs=0.08)


@pytest.mark.parametrize(("top", "expected"), [("oracle", [0.65, 0.25, 1.0]), ("srd", [0.5, 0.25, 0.8])])
def test_scores_are_normalised_within_each_benchmark(sweep, top, expected):
    returns = {
        "point": {"sac": (0, 0), "rd": (2, 3), top: (10, 10)},
        "reacher": {"sac": (-9, -7), "rd": (-4, -4), top: (-4, -4)},
    }
    if top == "srd":
        returns["reacher"] |= {"rd": (-4.5, -3.5), top: (-3, -3)}
    runs = [
        {"env": env, "agent": agent, "seed": seed, "summary": {"all_tasks_return": value}}
        for env, agents in returns.items()
        for agent, values in agents.items()
        for seed, value in enumerate(values)
    ]
    table = across_benchmarks(sweep(*runs))
    _, iqm, low, high, *means = next(row for row in table.rows if row[0] == "rd")
    assert [iqm, *means] == pytest.approx(expected) and low <= iqm <= high


def test_forward_transfer_is_continual_worlds(tmp_path):
    def write(name, successes, seed=0, **settings):
        run = write_run(tmp_path / name, seed=seed, settings={"evaluation": {"within_task": 2}} | settings)
        rows = [
            (5 * task + mark, task, task, 0, 0, value)
            for task, own in successes.items()
            for mark, value in enumerate(own, 4)
        ]
        pd.DataFrame(rows, columns=["episode", "task", "block", "error", "return", "success"]).to_csv(
            run / "within_task.csv", index=False
        )

    def transfer():
        return group_runs(load_runs([tmp_path])[0])["point"][0].runs[0].summary.get("forward_transfer")

    def scratch(task, seed, successes, **settings):
        own = {"schedule._target_": "trl_crl.envs.alone", "schedule.only": task}
        write(f"{task}-{seed}", {task: successes}, seed, **own, **settings)

    write("continual", {0: (0.5, 1), 1: (0, 0.4)})
    scratch(0, 0, (0, 0.8))
    scratch(0, 1, (0.2, 1))
    scratch(1, 5, (1, 0.9), **{"env.horizon": 9})
    assert transfer() is None
    scratch(1, 0, (0.2, 1))
    assert transfer() == pytest.approx(((0.75 - 0.5) / 0.5 + (0.2 - 0.6) / 0.4) / 2)


def test_success_and_transfer_reach_the_report_through_an_archive(tmp_path):
    settings = *SMALL, *COUNTERS, "agent=sac", "evaluation.within_task=2", f"runs_root={tmp_path / 'runs'}"
    train(*settings)
    for only in range(3):
        train(*settings, "schedule=scratch", f"schedule.only={only}")
    pack([tmp_path / "runs"], tmp_path / "runs.tar.xz")
    page = write_report([tmp_path / "runs.tar.xz"], tmp_path / "out")
    means = pd.read_csv(page.parent / "sequence" / "measures.csv").set_index("measure")["mean"]
    assert (means["all_tasks_success"], means["forward_transfer"]) == pytest.approx((2 / 3, 0))
    assert "$0.667$" in (page.parent / "sequence" / "success.tex").read_text()
    assert (page.parent / "sequence" / "evaluation-success.png").exists()


@pytest.mark.parametrize(
    ("value", "margin", "text"),
    [
        (1.23456, 0.0213, "1.235"),
        (-1234.5, 127, "-1230"),
        (0.5, 0.0996, "0.50"),
        (-0.001, 0.3, "0.00"),
        (1234.56, np.nan, "1235"),
        (0.012345, 0, "0.0123"),
        (0, 0, "0.00"),
    ],
)
def test_digits_stop_with_the_interval(value, margin, text):
    assert rounded(value, margin) == text


def test_text_in_latex_stays_text():
    lines = latex(
        ["a_b", "c"], [[r"[\input{x}] 5% & $", (3, 1.0, 0.25)], ["d", (0, np.nan, np.nan)]]
    ).splitlines()
    assert lines[2] == r"a\_b & c \\"
    assert lines[4:6] == [r"{[\textbackslash{}input\{x\}] 5\% \& \$} & $1.00 \pm 0.25$ \\", r"d & -- \\"]
