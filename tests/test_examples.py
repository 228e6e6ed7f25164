import runpy
from pathlib import Path

import pytest

from tests.helpers import TINY
from trl_crl.api import load_run, train
from trl_crl.errors import ConfigError
from trl_crl.runs.directory import RunDirectory

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL = [override for override in TINY if not override.startswith("schedule.tasks")]


def test_stock_sac_draws_its_share_of_recent_transitions():
    names = runpy.run_path(str(EXAMPLES / "recency_in_stock_sac.py"))
    assert names["terms"]["loss_qvalue"].isfinite()
    assert (names["buffer"].sample()["index"] >= 400).sum() >= 80


def test_the_collector_yields_whole_episodes():
    names = runpy.run_path(str(EXAMPLES / "collector.py"))
    assert names["returns"].allclose(names["frames"]["next", "reward"].sum((1, 2)))


def test_a_loop_of_ones_own_fits_the_reward():
    losses = runpy.run_path(str(EXAMPLES / "own_loop.py"))["reward_losses"]
    assert losses[-1] < losses[0] - 1


@pytest.mark.parametrize("name", ["pendulum", "cliff"])
def test_an_env_file_trains_and_loads_only_with_leave(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    result = train(str(EXAMPLES / f"{name}.yaml"), *SMALL, "schedule=cycle", f"run_dir={tmp_path}")
    assert result.summary["episodes"] == 2 * 3 * 6
    assert (result.summary["all_tasks_error"] is None) == (name == "pendulum")
    assert train(str(tmp_path / "config.yaml")).summary == result.summary
    with pytest.raises(ConfigError, match="--allow"):
        load_run(tmp_path)
    assert load_run(tmp_path, allow=[name]).episode == 36


def test_a_new_mitigation_adds_its_loss(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    train(str(EXAMPLES / "small_embeddings.yaml"), *TINY, f"run_dir={tmp_path}")
    assert (RunDirectory(tmp_path).table("losses")["loss_mitigation_small"] > 0).all()
