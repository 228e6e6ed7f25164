import math

import gymnasium
import numpy as np
import pytest
import torch

from trl_crl.envs import PointReacher, Reacher


def play(env, actions):
    steps = iter(actions)
    return env.rollout(len(actions), lambda current: current.set("action", next(steps)))


def gymnasium_episode(goal, actions):
    env = gymnasium.make("Reacher-v5").unwrapped
    env.reset(seed=0)
    env.set_state(np.array([0, math.pi, *goal]), np.zeros(4))
    seen, rewards, elbows = [env._get_obs()], [], []
    for action in actions:
        observation, reward, *_ = env.step(action)
        seen.append(observation)
        rewards.append(reward)
        elbows.append(env.data.qpos[1])
    seen = np.array(seen)
    return np.hstack([seen[:, [0, 1, 2, 3, 6, 7]], seen[:, 8:10] + goal]), np.array(rewards), np.array(elbows)


@pytest.mark.parametrize(("backend", "compiled"), [("mujoco", False), ("torch", False), ("torch", True)])
def test_reacher_follows_gymnasium(backend, compiled):
    episodes = 24
    goals = torch.empty(episodes, 2, dtype=torch.float64).uniform_(-0.14, 0.14)
    actions = torch.empty(50, episodes, 2, dtype=torch.float64).uniform_(-1, 1)
    actions[:, :4] *= 1.5  # Clipped in the physics, but not in the reward.
    env = Reacher(episodes, backend=backend, compile=compiled, dtype=torch.float64)
    env.set_task(goals)
    play(env, actions[:7])  # Nothing may survive the reset.
    rollout = play(env, actions)

    elbows = []
    for number, ours in enumerate(rollout):
        seen, rewards, elbow = gymnasium_episode(goals[number].numpy(), actions[:, number].numpy())
        np.testing.assert_allclose(ours["observation"], seen[:-1], rtol=0, atol=1e-5)
        np.testing.assert_allclose(ours["next", "observation"], seen[1:], rtol=0, atol=1e-5)
        np.testing.assert_allclose(ours["next", "reward"][:, 0], rewards, rtol=0, atol=1e-5)
        elbows.append(elbow[10:])
    assert np.min(elbows) < -3 and np.max(elbows) > 3, "both joint limits were meant to be hit"


def test_point_follows_the_paper():
    actions = torch.randn(50, 5, 2, dtype=torch.float64) + 0.5
    env = PointReacher(5, dtype=torch.float64)
    env.set_task(torch.tensor([-6.0, 8.0]))
    rollout = play(env, actions)
    for number, episode in enumerate(rollout):
        position = 0j
        for step, action in zip(episode, actions[:, number].clamp(-1, 1).tolist(), strict=True):
            position += complex(*action)
            if abs(position) > 10:
                position *= 10 / abs(position)
            assert complex(*step["next", "observation"].tolist()) == pytest.approx(position)
            assert step["next", "reward"].item() == pytest.approx(-abs(position - (-6 + 8j)))
        assert env.error(rollout["next", "observation"][:, -1])[number] == pytest.approx(
            abs(position + 6 - 8j) / 10
        )
    assert rollout["observation"].norm(dim=-1).max() == pytest.approx(10)
