"""The problems as plain Gymnasium envs, each with the return that counts as good, and who judges that."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

# From an observation and the reward that came with it, which is None at a start, to an action.
Player = Callable[[np.ndarray, float | None], np.ndarray]
# Each check comes once the time has grown by this share.
SPACING = 0.08
TEST_SEED = 10_000
# Of our recurrent agent and of stock TorchRL's.
UPDATES_PER_STEP = {"Pendulum-V": 0.8, "Wind": 0.25}


class Wind(gym.Env):
    """Each episode has one of `count` winds, in turn."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(-1, 1, (2,))

    def __init__(self, count: int, seed: int, first: int = 0) -> None:
        self._winds, self._turn = np.random.default_rng(seed).uniform(-0.08, 0.08, (count, 2)), first - 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self._position, self._turn = np.zeros(2), (self._turn + 1) % len(self._winds)
        return np.float32(self._position), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._position += 0.1 * action.clip(-1, 1) + self._winds[self._turn]
        return np.float32(self._position), float(math.dist(self._position, (0, 1)) <= 0.03), False, False, {}


@dataclass(frozen=True)
class Problem:
    """`good` is a mean over `episodes` of the deterministic policy. The rest are hints for the peers."""

    name: str
    good: float
    episodes: int
    horizon: int
    gamma: float
    reward_scale: float = 1.0

    @property
    def needs_memory(self) -> bool:
        return self.name in ("Pendulum-V", "Wind")

    def make(self, seed: int, copy: int = 0) -> gym.Env:
        if self.name == "Wind":
            count = self.episodes if seed == TEST_SEED else 40
            return gym.wrappers.TimeLimit(Wind(count, seed, first=10 * copy), self.horizon)
        if self.name == "Pendulum-V":
            velocity = gym.spaces.Box(-8, 8, (1,))
            return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda seen: seen[2:], velocity)
        return gym.make(self.name)


PROBLEMS = {
    problem.name: problem
    for problem in (
        Problem("Pendulum-v1", -200, 20, 200, 0.975),
        Problem("Reacher-v5", -6, 20, 50, 0.9),
        Problem("Hopper-v5", 1500, 3, 1000, 0.99),
        Problem("HalfCheetah-v5", 4000, 3, 1000, 0.99),
        Problem("Pendulum-V", -250, 20, 200, 0.975, reward_scale=0.1),
        Problem("Wind", 50, 20, 75, 0.9333, reward_scale=5.0),
    )
}


class Judge:
    """Keeps a contender's time since `started`, less its checks. `seconds` is infinite until it wins."""

    def __init__(self, problem: Problem, started: float, limit: float) -> None:
        self._problem, self._started, self._limit = problem, started, limit
        self._due, self.seconds = 0.0, math.inf

    def goes_on(self, make_player: Callable[[], Player]) -> bool:
        if (now := time.time() - self._started) < min(self._due, self._limit):
            return True
        if self._is_good(make_player()):
            self.seconds = now
        self._started, self._due = time.time() - now, now * (1 + SPACING)
        return now < min(self.seconds, self._limit)

    def _is_good(self, player: Player) -> bool:
        problem = self._problem
        env, total, needed = problem.make(TEST_SEED), 0.0, problem.good * problem.episodes
        for episode in range(problem.episodes):
            observation, reward, done = env.reset(seed=TEST_SEED + episode)[0], None, False
            while not done:
                observation, reward, terminated, truncated, _ = env.step(player(observation, reward))
                total, done = total + float(reward), terminated or truncated
            if total < needed < 0:  # These problems have no reward above 0.
                return False
        return total >= needed
