"""Small envs whose every value can be worked out by hand, to be given faults."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from tests.helpers import TINY
from trl_crl.envs import TaskEnv

SMALL = (*(override for override in TINY if not override.startswith("schedule.tasks")), "progress=false")


class Bead(TaskEnv):
    """It moves in place, by its action, and is paid minus its distance to the goal."""

    def __init__(self, num_envs: int = 1, horizon: int = 6, reveal_task: bool = False):
        sizes = {"observation_size": 1, "action_size": 1, "first_goal": [0.0]}
        super().__init__(num_envs, horizon=horizon, reveal_task=reveal_task, **sizes)
        self.place = torch.zeros(num_envs, 1)

    def _restart(self, chosen):
        return self.place.masked_fill_(chosen, 0)

    def _move(self, action, goal):
        self.place += action
        return self.place, -(self.place - goal).abs()

    def error(self, observation):
        return (observation - self._goal).abs()[:, 0]


class Wire(gymnasium.Env):
    """The same for Gymnasium, from a random start. It also observes the time."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self):
        self.mark, self.x, self.t = 0.0, 0.0, 0

    def see(self):
        return np.float32([self.x, self.t])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-0.1, 0.1), 0
        return self.see(), {}

    def step(self, action):
        self.x, self.t = self.x + float(np.ravel(action)[0]), self.t + 1
        return self.see(), self.pay(), False, False, {}

    def pay(self):
        return -abs(self.x - self.mark)


def set_mark(env, task):
    env.unwrapped.mark = float(task[0])


def steady(*values):
    """A policy that always takes this action."""
    return lambda step: step.set("action", torch.tensor(values).repeat(len(step), 1))
