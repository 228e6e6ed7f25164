"""Noise, late rewards, random starts and turned moves."""

import cmath

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import check_env_specs

from tests.envs.test_external import SETTINGS, SLIDER
from tests.envs.test_physics import play
from tests.helpers import TINY, results, tiny_config
from tests.runs import test_resume
from trl_crl.api import evaluate_run, load_run, train
from trl_crl.envs import External, Noisy, PointReacher, Reacher, Trials, TurnedPoint
from trl_crl.errors import ConfigError
from trl_crl.evaluation import evaluate
from trl_crl.optimum import optimal_scores

GOAL = torch.tensor([[6.0, 8.0]])
EVERY_NOISE = "noise.reward=0.1", "noise.observation=0.1", "noise.action=0.1", "noise.silent_steps=2"


def still(step):
    return step.set("action", torch.zeros_like(step["last_action"]))


def test_each_noise_has_its_deviation_and_errors_see_through_it():
    env = Noisy(PointReacher(500, horizon=10), reward=2, observation=[0.5, 0], action=0.1, silent_steps=4)
    check_env_specs(env)
    played = evaluate(env, still, GOAL)
    places, rewards = played.raw_observations, played.rollout["next", "reward"][..., 0]
    distances = (places[:, 1:] - GOAL).norm(dim=-1)
    noises = (rewards + distances)[:, 4:], *(played.observations - places).unbind(-1), places.diff(dim=1)
    assert [float(noise.square().mean().sqrt()) for noise in noises] == pytest.approx(
        [2, 0.5, 0, 0.1], rel=0.05
    )
    assert (
        not rewards[:, :4].any() and rewards[:, 4].all() and not played.rollout["next", "last_action"].any()
    )
    assert float(played.errors) == pytest.approx(float(distances[:, -1].mean()) / 10)
    assert evaluate(env, still, GOAL).returns == played.returns != evaluate(env, still, GOAL, seed=1).returns


def test_without_noise_the_wrapper_changes_nothing_even_where_episodes_end_early():
    plain, wrapped = (
        evaluate(wrap(External(8, horizon=6, **SLIDER)), None, torch.tensor([[0.5]]))
        for wrap in (lambda env: env, Noisy)
    )
    assert len(plain.lengths.unique()) > 1
    torch.testing.assert_close(
        wrapped.rollout.exclude("raw_observation", ("next", "raw_observation")), plain.rollout
    )


def test_each_episode_of_a_trial_starts_silent():
    played = evaluate(Trials(Noisy(PointReacher(1, horizon=3), silent_steps=1), 2), still, GOAL)
    assert played.rollout["next", "reward"].flatten().tolist() == [0, -10, -10] * 2


def test_a_discrete_action_slips_at_its_chance():
    env = Noisy(External(400, id="CartPole-v1", set_task=lambda env, task: None, horizon=1), action=0.5)
    played = evaluate(env, lambda step: step.set("action", torch.eye(2)[[0] * 400]), torch.zeros(1, 1))
    assert (played.observations[:, 1, 1] > 0).float().mean() == pytest.approx(0.25, abs=0.06)


def test_a_rough_point_starts_anywhere_and_is_jolted():
    places = evaluate(PointReacher(2000, horizon=2, start_range=3, step_noise=0.1), still, GOAL).observations
    np.testing.assert_allclose(
        places[:, 0].quantile(torch.tensor([0, 0.25, 1]), 0).T, [[-3, -1.5, 3]] * 2, atol=0.15
    )
    assert places.diff(dim=1).std() == pytest.approx(0.1, rel=0.05)


def test_a_turned_point_moves_at_twice_its_goals_bearing():
    env = TurnedPoint(1)
    env.set_task(GOAL)
    step = play(env, torch.tensor([[[2.0, 0.5]]]))[0, 0]["next"]
    place = (1 + 0.5j) * cmath.exp(2j * cmath.phase(6 + 8j))
    assert complex(*step["observation"].tolist()) == pytest.approx(place, rel=1e-5)
    assert float(step["reward"]) == pytest.approx(-abs(place - 6 - 8j))


def test_reachers_random_starts_are_spread_as_gymnasiums_on_both_back_ends():
    options = {
        "random_starts": True,
        "start_angles": (0, 0),
        "compile": False,
        "horizon": 3,
        "dtype": torch.float64,
    }
    first, second = (
        evaluate(Reacher(1000, backend=backend, **options), still, GOAL / 100).observations
        for backend in ("mujoco", "torch")
    )
    torch.testing.assert_close(first, second)
    env = gymnasium.make("Reacher-v5")
    theirs = np.array([env.reset(seed=seed)[0][[2, 3, 6, 7]] for seed in range(1000)])
    np.testing.assert_allclose(first[:, 0, 2:6].std(0), theirs.std(0), rtol=0.1)


@pytest.mark.parametrize("settings", [["env.start_range=3", "env.step_noise=0.1"], ["env=turned_point"]])
def test_a_noisy_run_resumes_exactly(settings, tmp_path):
    test_resume.train(tmp_path / "alone", *EVERY_NOISE, *settings)
    test_resume.crash(tmp_path / "resumed", 12, *EVERY_NOISE, *settings)
    test_resume.train(tmp_path / "resumed", *EVERY_NOISE, *settings)
    assert results(tmp_path / "resumed") == results(tmp_path / "alone")
    assert evaluate_run(load_run(tmp_path / "alone"))[0][0]["error"] > 0


@pytest.mark.parametrize(
    "env", [SETTINGS, ["env=sparse_sequence"], ["env=pendulum_physics"]], ids=lambda env: env[-1]
)
def test_noise_goes_on_any_env(env, tmp_path):
    small = [setting for setting in TINY if not setting.startswith("schedule.tasks")]
    clean, noisy = (
        train(
            *small,
            *env,
            *noise,
            "agent=sac",
            "evaluation.episodes=1",
            f"run_dir={tmp_path / str(len(noise))}",
        ).summary
        for noise in ((), EVERY_NOISE)
    )
    assert clean["episodes"] == noisy["episodes"] and clean["online_return"] != noisy["online_return"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("noise.reward=-1", "noise.reward=-1"),
        ("noise.observation=[1,2,3]", "noise.observation must be one number, or 2"),
        ("noise.silent_steps=6", "noise.silent_steps must be below the horizon"),
        ("env.start_range=8", "env.start_range must be from 0 to 7.07"),
        *(
            (setting, "No optimum is known")
            for setting in ("noise.reward=1", "env.start_range=1", "env=turned_point")
        ),
    ],
)
def test_what_cannot_be_done_is_refused(setting, cause):
    with pytest.raises(ConfigError, match=cause):
        optimal_scores(tiny_config(setting))
