"""Which runs are pooled, what the groups are called, and what the reader is warned of."""

import json

import pytest

from tests.report.synthetic import write_run
from trl_crl.report.groups import group_runs, notices
from trl_crl.report.runs import load_run


def test_seeds_and_machines_pool_but_envs_do_not(sweep):
    envs = sweep({"seed": 0}, {"seed": 1, "settings": {"device": "cuda"}}, {"seed": 2, "env": "reacher"})
    seeds = {env: [[run.seed for run in group.runs] for group in groups] for env, groups in envs.items()}
    assert seeds == {"point": [[0, 1]], "reacher": [[2]]}
    assert notices("point", envs["point"]) == []


@pytest.mark.parametrize(
    ("runs", "labels"),
    [
        ([("oracle", {}), ("usrd", {}), ("srd", {})], ["srd", "usrd", "oracle (given the task)"]),
        (
            [("srd", {}), ("srd", {"replay.beta": 0.5}), ("usrd", {})],
            ["srd beta=0.5", "srd beta=0.8", "usrd"],
        ),
        ([("sac", {}), ("srd", {"sac.lr": 0.01})], ["sac", "srd"]),
        ([("sac", {}), ("srd", {"env.horizon": 9})], ["sac horizon=50", "srd horizon=9"]),
        ([("sac", {}), ("sac", {"sac.lr": 0.01}), ("srd", {})], ["sac lr=0.001", "sac lr=0.01", "srd"]),
        ([("sac", {"agent.lr": 1}), ("sac", {"agent.lr": 2})], ["sac agent.lr=1", "sac agent.lr=2"]),
        (
            [("sac", {}), ("sac", {"schedule.turns": 2, "schedule.name": "shuffled"})],
            ["sac schedule=circle", "sac schedule=shuffled"],
        ),
    ],
)
def test_labels_say_only_what_is_needed(sweep, runs, labels):
    groups = sweep(*({"agent": agent, "settings": settings} for agent, settings in runs))["point"]
    assert [group.label for group in groups] == labels


def test_a_seed_found_twice_counts_once_and_the_finished_copy_wins(sweep):
    (group,) = sweep({"finished": False}, {}, {})["point"]
    assert [run.path.name for run in group.runs] == ["run1"]
    assert ["same config and seed" in notice for notice in notices("point", [group])] == [True, True]


def test_unfinished_runs_are_drawn_only_alone_and_marked(sweep):
    groups = sweep({}, {"seed": 1, "finished": False}, {"agent": "srd", "finished": False})["point"]
    assert [(group.legend, len(group.drawn), list(group.scores())) for group in groups] == [
        ("sac", 1, [0]),
        ("srd (unfinished)", 1, []),
    ]
    assert "sac: seed 1 is unfinished" in notices("point", groups)[0]


@pytest.mark.parametrize("other", [{"seed": 1}, {"agent": "srd"}], ids=["pooled", "compared"])
def test_different_code_is_said(sweep, other):
    (notice,) = notices("point", sweep({"code": "aaa"}, {"code": "bbb", **other})["point"])
    assert "different code" in notice and "aaa made sac" in notice and "bbb made" in notice


def test_resuming_with_different_code_is_said(tmp_path):
    file = write_run(tmp_path / "run") / "run.json"
    record = json.loads(file.read_text())
    record["launches"].append(record["launches"][0] | {"code": "bbb"})
    file.write_text(json.dumps(record))
    (notice,) = notices("point", group_runs([load_run(file.parent)])["point"])
    assert "different code" in notice


def test_a_setting_at_its_implied_value_pools_with_its_absence(sweep):
    (group,) = sweep({}, {"seed": 1, "settings": {"agent.scout_steps": 0, "mitigation": {}}})["point"]
    assert list(group.scores()) == [0, 1]
