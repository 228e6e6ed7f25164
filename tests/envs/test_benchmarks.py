"""The further benchmarks, against Gymnasium's own physics."""

import pickle

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import check_env_specs

from tests.helpers import TINY
from trl_crl.api import train
from trl_crl.envs import Ant, HalfCheetah, MotorReacher
from trl_crl.errors import ConfigError

SMALL = [override for override in TINY if not override.startswith("schedule.tasks")]


def started(kind, goals):
    env = kind(len(goals), dtype=torch.float64)
    env.set_seed(0)
    env.set_task(goals)
    return env


def twins(env, name, **options):
    """Gymnasium's envs, each put where one of ours is about to start."""
    ahead = pickle.loads(pickle.dumps(env))
    ahead.reset()
    for position, velocity in zip(ahead.simulations.qpos, ahead.simulations.qvel, strict=True):
        twin = gymnasium.make(name, **options).unwrapped
        twin.set_state(position, velocity)
        yield twin


def test_cheetah_follows_gymnasium():
    env = started(HalfCheetah, [[0.5], [-2.0]])
    for twin, episode, target in zip(
        list(twins(env, "HalfCheetah-v5")), env.episodes(), (0.5, -2), strict=True
    ):
        for step in episode[:60]:
            observation, *_, info = twin.step(step["action"].numpy())
            np.testing.assert_allclose(step["next", "observation"], observation, atol=1e-6)
            reward = -abs(info["x_velocity"] - target) + info["reward_ctrl"] / 2
            assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-6)


def test_ant_follows_gymnasium_to_its_fall():
    directions = [[1.0, 0.0], [0.6, -0.8], [0.0, 1.0], [-1.0, 0.0]]
    env = started(Ant, directions)
    plain = list(twins(env, "Ant-v5", contact_cost_weight=0, include_cfrc_ext_in_observation=False))
    episodes = env.episodes()
    assert not episodes["mask"].all()
    for twin, episode, direction in zip(plain, episodes, directions, strict=True):
        for step in episode[episode["mask"]]:
            observation, reward, terminated, _, info = twin.step(step["action"].numpy())
            np.testing.assert_allclose(step["next", "observation"], observation, atol=1e-6)
            reward += np.dot([info["x_velocity"], info["y_velocity"]], direction) - info["reward_forward"]
            assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-6)
            assert step["next", "terminated"].item() == terminated


def test_motors_follow_gymnasium_with_other_gears():
    gains = [[1.0, -0.5], [-0.25, 1.0]]
    for episode, gain in zip(started(MotorReacher, gains).episodes(), gains, strict=True):
        twin = gymnasium.make("Reacher-v5").unwrapped
        twin.model.actuator_gear[:, 0] *= gain
        twin.set_state(np.array([0, np.pi, 0, 0.15]), np.zeros(4))
        for step in episode:
            observation, reward, *_ = twin.step(step["action"].numpy())
            np.testing.assert_allclose(
                step["next", "observation"][:6], observation[[0, 1, 2, 3, 6, 7]], atol=1e-5
            )
            assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-5)


@pytest.mark.parametrize("kind", [HalfCheetah, Ant, MotorReacher])
def test_specs_hold_and_a_partial_reset_leaves_the_others_alone(kind):
    env = kind(2)
    check_env_specs(env)
    current = env.step_mdp(env.rand_step(env.reset()))
    untouched = pickle.loads(pickle.dumps(env))
    action = env.rand_action(current.clone())["action"]
    restarted = env.reset(current.clone().set("_reset", torch.tensor([[True], [False]])))
    after, expected = (
        each.step(state.set("action", action))["next", "observation"]
        for each, state in ((env, restarted), (untouched, current))
    )
    assert after[1].equal(expected[1]) and not after[0].equal(expected[0])


@pytest.mark.parametrize("name", ["cheetah", "ant", "motors"])
def test_the_shipped_config_trains(name, tmp_path):
    summary = train(f"env={name}", "agent=scout", *SMALL, f"run_dir={tmp_path}").summary
    assert np.isfinite([summary["all_tasks_return"], summary["probe_error"]]).all()
    assert (summary["all_tasks_error"] is None) == (name != "motors")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("env=motors", "schedule.tasks=[[2,1]]"), "gains from -1 to 1"),
        (("env=cheetah", "schedule.tasks=[[2,1]]"), "has 2 entries"),
        (("env=point", "schedule.tasks=[[0,20]]"), "out of reach"),
    ],
)
def test_impossible_tasks_are_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        train(*overrides)
