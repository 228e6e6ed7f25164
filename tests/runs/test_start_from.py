"""Adding tasks to a finished run, and starting from its weights or its replay."""

import shutil

import pandas as pd
import pytest
import torch

from tests.helpers import TINY, results, stored_files
from trl_crl.api import load_run, train
from trl_crl.errors import UserError
from trl_crl.report.runs import load_run as read
from trl_crl.runs.directory import RunDirectory

TWO, THREE = "schedule.tasks=[[10,0],[0,10]]", "schedule.tasks=[[10,0],[0,10],[-10,0]]"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(*TINY, TWO, f"run_dir={tmp_path_factory.mktemp('source') / 'seed0'}").run_dir


@pytest.mark.parametrize(
    "extra", [(), ("schedule.steps_per_task=30", "agent=retain", "replay=reservoir", "replay.capacity=60")]
)
def test_added_tasks_train_as_if_they_had_been_there_from_the_start(extra, tmp_path):
    settings = (*extra, *TINY)
    first = train(*settings, TWO, f"run_dir={tmp_path / 'first'}").run_dir
    before = stored_files(first)
    adding = str(first / "config.yaml"), THREE, f"start_from.run={first}", "start_from.keep=progress"
    added = train(*adding, "report=true", f"run_dir={tmp_path / 'added'}")
    whole = train(*settings, THREE, f"run_dir={tmp_path / 'whole'}")
    assert stored_files(first) == before
    for name in ("episodes.csv", "losses.csv", "trajectories.csv"):
        assert results(added.run_dir)[name] == results(whole.run_dir)[name]
    for name in ("online_error", "current_error", "all_tasks_error", "forgetting", "env_steps", "updates"):
        assert added.summary[name] == pytest.approx(whole.summary[name], abs=1e-5)
    scores = pd.read_csv(whole.run_dir / "evaluation.csv")
    assert added.summary["next_task_error"] == pytest.approx(scores["error"][1], abs=1e-5)
    shutil.rmtree(first)
    assert read(added.run_dir).finished and added.report.exists()
    assert RunDirectory(added.run_dir).checkpoints.load()["journal"]["episodes"]
    assert train(str(added.run_dir / "config.yaml")).summary == added.summary


@pytest.mark.parametrize(("keep", "stored"), [("weights", 6), ("replay", 18)])
def test_a_new_run_starts_from_the_weights_with_or_without_the_replay(source, keep, stored, tmp_path):
    start = f"start_from.run={source.parent}", f"start_from.keep={keep}"
    still = "sac.lr=1e-12", "agent.encoder_lr=1e-12", "sac.tau=1e-12"
    new = train(*TINY, "schedule.tasks=[[0,-10]]", *start, *still, f"run_dir={tmp_path}")
    torch.testing.assert_close(load_run(tmp_path).agent.weights(), load_run(source).agent.weights())
    assert new.summary["episodes"] == 6
    assert len(RunDirectory(tmp_path).checkpoints.load()["replay"]["index"]["order"]) == stored


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (("network.hidden=[8]",), "network.hidden is"),
        (("scaling.reward=3",), "scaling.reward is"),
        (("start_from.keep=replay", "env.horizon=7"), "env.horizon is"),
        (("start_from.keep=progress", THREE, "sac.lr=0.5"), "sac.lr is"),
        (("start_from.keep=progress", TWO), "must begin with its own"),
        (("start_from.keep=progress", "schedule.tasks=[[0,10],[10,0],[-10,0]]"), "must begin with its own"),
        (("start_from.keep=progress", THREE, "schedule.episodes_per_task=3"), "must begin with its own"),
        (("start_from.run=nowhere",), "not a run directory"),
        (("start_from.run=null", "start_from.keep=replay"), "needs start_from.run"),
    ],
)
def test_a_run_that_does_not_fit_is_refused_before_anything_is_written(source, settings, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        train(*TINY, f"start_from.run={source}", *settings, f"run_dir={tmp_path / 'new'}")
    assert not (tmp_path / "new").exists()
