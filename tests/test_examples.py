import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import TINY, run_command, tiny_trainer
from tests.learning.test_two_goals import TWO_GOALS, solving_run
from trl_crl.api import load_run, train
from trl_crl.errors import ConfigError
from trl_crl.runs.directory import RunDirectory

EXAMPLES = Path(__file__).parents[1] / "examples"
METHODS = ("lstm", "td3", "inverse_model", "shrink_and_perturb")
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


@pytest.mark.parametrize("name", ["pendulum", "hopper", "cliff"])
def test_an_env_file_trains_and_loads_only_with_leave(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    result = train(str(EXAMPLES / f"{name}.yaml"), *SMALL, "schedule=cycle", f"run_dir={tmp_path}")
    assert result.summary["episodes"] == 2 * 3 * 6
    assert (result.summary["all_tasks_error"] is None) == (name != "cliff")
    assert train(str(tmp_path / "config.yaml")).summary == result.summary
    with pytest.raises(ConfigError, match="--allow"):
        load_run(tmp_path)
    assert load_run(tmp_path, allow=[name]).episode == 36


def test_a_trained_policy_plays_in_a_plain_loop(method, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["deploy.py", str(method("pendulum", *SMALL).run_dir)])
    runpy.run_path(str(EXAMPLES / "deploy.py"))
    assert -2000 < int(capsys.readouterr().out.split()[-1]) < 0


def test_a_new_mitigation_adds_its_loss(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    train(str(EXAMPLES / "small_embeddings.yaml"), *TINY, f"run_dir={tmp_path}")
    assert (RunDirectory(tmp_path).table("losses")["loss_mitigation_small"] > 0).all()


def test_each_method_is_one_small_file_of_public_names():
    for name in METHODS:
        source = (EXAMPLES / f"{name}.py").read_text()
        assert len(source.splitlines()) <= 50
        for module, names in re.findall(r"from (trl_crl\S*) import (.*)", source):
            assert set(names.split(", ")) <= set(importlib.import_module(module).__all__)


@pytest.fixture
def method(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *settings):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return train(*([str(EXAMPLES / f"{name}.yaml")] if name else []), *settings, f"run_dir={folder}")

    return run


@pytest.mark.slow
def test_an_lstm_tells_two_goals_apart_with_no_weights_of_a_gru(method, tmp_path):
    result = solving_run(tmp_path, str(EXAMPLES / "lstm.yaml"), *TWO_GOALS, "agent.encoder_lr=0.015")
    assert result.summary["probe_error"] < 0.1
    names = load_run(result.run_dir, allow=["lstm"]).agent.weights()
    assert any("cell.weight_hh" in name for name in names) and not any("recurrent" in name for name in names)


@pytest.mark.slow
def test_td3_tells_two_goals_apart_with_no_temperature(method, tmp_path):
    result = solving_run(
        tmp_path, str(EXAMPLES / "td3.yaml"), *TWO_GOALS, "agent=rd", "agent.encoder_lr=0.005"
    )
    assert "loss_alpha" not in RunDirectory(result.run_dir).table("losses")


def test_td3s_actor_moves_at_every_other_update(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    learner, moves = tiny_trainer(str(EXAMPLES / "td3.yaml"), "agent=sac").learner, []
    for _ in range(4):
        before = learner.agent.actor.mlp[0].weight.clone()
        learner.update(1)
        moves.append(not learner.agent.actor.mlp[0].weight.equal(before))
    assert moves == [False, True, False, True]


def test_the_inverse_models_own_head_learns(method):
    settings = *TINY, "scaling.observation=1", "train.updates_per_episode=8", "sac.lr=0.01"
    losses = RunDirectory(method("inverse_model", *settings).run_dir).table("losses")[
        "loss_mitigation_inverse"
    ]
    assert losses[-1] < 0.15 * losses[0]


def test_shrinking_and_perturbing_does_that_to_the_weights(method):
    once = "mitigation.shrink.period=18", "mitigation.shrink.shrink=0.5"
    plain, shrunk = (
        load_run(result.run_dir, allow=["shrink_and_perturb"]).agent.weights()["critic.mlp.2.weight"]
        for result in (method(None, *TINY), method("shrink_and_perturb", *TINY, *once))
    )
    assert (shrunk - 0.5 * plain).std().item() == pytest.approx(0.01, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_each_method_runs_compiled_from_the_command_line_as_it_does_uncompiled(name, method, tmp_path):
    done = run_command(
        "train", f"{name}.yaml", *TINY, "compile=true", f"run_dir={tmp_path / 'c'}", cwd=EXAMPLES
    )
    assert done.returncode == 0, done.stderr
    compiled, eager = RunDirectory(tmp_path / "c"), RunDirectory(method(name, *TINY).run_dir)
    assert compiled.manifest()["launches"][0]["compiled"]
    for column, values in eager.table("losses").items():
        np.testing.assert_allclose(compiled.table("losses")[column], values, rtol=0.01, atol=1e-4)


@pytest.mark.slow
def test_3rl_balances_a_pole_whose_velocities_it_cannot_see(method):
    assert method("cartpole", "report=false", "seed=100").summary["current_return"] >= 450
