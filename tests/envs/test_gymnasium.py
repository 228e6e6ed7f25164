import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from trl_crl.envs import PointReacher, Reacher, rotate

ENVS = {"trl_crl/PointReacher-v0": PointReacher, "trl_crl/Reacher-v0": Reacher}


@pytest.mark.filterwarnings("ignore:.*Box observation space m")
@pytest.mark.parametrize("name", ENVS)
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(name, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("name", ENVS)
def test_it_follows_its_schedule_over_the_batched_env(name):
    batched = ENVS[name](horizon=4)
    schedule = rotate(batched.goal_radius, 3, 2)
    env = gymnasium.make(name, schedule=schedule, horizon=4)
    env.reset(seed=0)
    for task in (0, 0, 1, 1, 2, 2, 0):
        env.reset()
        assert env.unwrapped.task == task
        batched.set_task(schedule.goals[task])
        for step in batched.rollout(4)[0]:
            observation, reward, terminated, truncated, info = env.step(step["action"].numpy())
            assert step["next", "observation"].equal(torch.from_numpy(observation))
            assert (reward, terminated, truncated) == (step["next", "reward"], False, step["next", "done"])
        assert info == {"error": batched.error(step["next", "observation"]).item()}
    env.reset(options={"episode": 4})
    assert env.unwrapped.task == 2
    env.reset(seed=1)
    assert env.unwrapped.task == 0


def test_a_frame_shows_the_goal_and_the_body_where_they_are():
    env = gymnasium.make("trl_crl/PointReacher-v0", render_mode="rgb_array")
    env.reset()
    for _ in range(5):
        env.step(np.float32([0, 1]))
    frame = env.render()
    goal, body = (np.argwhere((frame == colour).all(-1)).mean(0) for colour in ((213, 94, 0), (0, 0, 0)))
    np.testing.assert_allclose((goal - 200) / 400 * 22, [0, 10], atol=0.1)
    np.testing.assert_allclose((body - 200) / 400 * 22, [-5, 0], atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("trl_crl/PointReacher-v0", 0.3), ("trl_crl/Reacher-v0", 0.5)])
def test_stable_baselines3_learns_a_task(name, most):
    from stable_baselines3 import SAC

    env = gymnasium.make(name, horizon=25)
    env.unwrapped.schedule = rotate(
        env.unwrapped.schedule.goals.norm(dim=-1)[0].item(), 1, 1, start_angle=2.0
    )
    if "Point" not in name:  # Good torques are small.
        env = gymnasium.wrappers.TransformAction(env, lambda action: action / 10, env.action_space)
    options = {"ent_coef": 0.005, "learning_rate": 2e-3, "gamma": 0.9, "batch_size": 64, "tau": 0.05}
    model = SAC("MlpPolicy", env, policy_kwargs={"net_arch": [64, 64]}, seed=0, **options).learn(3000)
    observation, _ = env.reset()
    for _ in range(25):
        observation, *_, info = env.step(model.predict(observation, deterministic=True)[0])
    assert info["error"] < most


@pytest.mark.parametrize(
    ("name", "options"), list(zip(ENVS, [{"start_range": 3.0}, {"random_starts": True}], strict=True))
)
def test_a_seed_fixes_a_random_start(name, options):
    first, again, other = (gymnasium.make(name, **options).reset(seed=seed)[0] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
