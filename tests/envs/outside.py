"""Envs as users would bring them."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torchrl.envs import GymEnv, PendulumEnv, SerialEnv

from trl_crl.envs import PointReacher


class Slider(gymnasium.Env):
    """Dict observations that hold the goal, lopsided actions, random starts, and a fall past ±1."""

    action_space = spaces.Box(np.float32([[-0.2], [3]]), np.float32([[0.6], [5]]))
    goal = 0.0

    def __init__(self, **changes):
        real = spaces.Box(-np.inf, np.inf, (1,))
        self.observation_space = spaces.Dict(place=real, goal=real, side=spaces.Discrete(2))
        vars(self).update(changes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.actions = self.np_random.uniform(-0.9, 0.9), []
        return self._observe(), {}

    def step(self, action):
        assert abs(self.place) <= 1, "stepped after its end"
        assert self.action_space.contains(action)
        self.actions.append(action)
        self.place += float(action[0, 0])
        return self._observe(), -abs(self.place - self.goal), abs(self.place) > 1, False, {}

    def _observe(self):
        return {
            "place": np.float32([self.place]),
            "goal": np.float32([self.goal]),
            "side": int(self.place > 0),
        }


def set_goal(env, task):
    env.unwrapped.goal = task[0]


def torchrl_pendulum():
    return GymEnv("Pendulum-v1")


def batched_pendulums(num_envs):
    return SerialEnv(num_envs, torchrl_pendulum)


def set_gravity(env, task):
    env.unwrapped.g = float(task[0])


def ignore_task(env, task):
    assert isinstance(task, torch.Tensor) and task.shape == (*env.batch_size, 1)


native_pendulum = PendulumEnv


def unrevealing(num_envs, horizon):
    return PointReacher(num_envs, horizon=horizon)


told = []


def note_task(env, task):
    told.append(task)
    env.unwrapped.goal = sum(map(ord, str(task))) % 7 / 7


def in_other_units(size=1.0, offset=0.0):
    env = gymnasium.make("Pendulum-v1")
    space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    env = gymnasium.wrappers.TransformObservation(env, lambda seen: seen * size + offset, space)
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * size + offset)
