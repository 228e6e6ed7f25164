"""SBX and sb3-contrib."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.learning.problems import Judge, Player, Problem


def sac(problem: Problem, seed: int, judge: Judge) -> None:
    """RL Zoo's settings."""
    from sbx import SAC

    tuned = {"learning_rate": 1e-3} if problem.name == "Pendulum-v1" else {"learning_starts": 10_000}
    _race(SAC("MlpPolicy", problem.make(seed), seed=seed, **tuned), judge)


def crossq(problem: Problem, seed: int, judge: Judge) -> None:
    """SBX's defaults."""
    from sbx import CrossQ

    _race(CrossQ("MlpPolicy", problem.make(seed), seed=seed), judge)


def small_sac(problem: Problem, seed: int, judge: Judge) -> None:
    """Our sizes and SAC settings, with 100 updates to a call."""
    from sbx import SAC

    model = SAC(
        "MlpPolicy",
        _copies(partial(problem.make, seed)),
        learning_rate=1e-3,
        learning_starts=1000,
        batch_size=128,
        tau=0.02,
        gamma=problem.gamma,
        train_freq=50,
        gradient_steps=100,
        ent_coef="auto_0.1",
        policy_kwargs={"net_arch": [64, 64], "layer_norm": True},
        seed=seed,
    )
    _race(model, judge)


def recurrent_ppo(problem: Problem, seed: int, judge: Judge) -> None:
    """RL Zoo's settings for Pendulum without its velocity. It also sees its last action and reward."""
    import torch
    from sb3_contrib import RecurrentPPO

    torch.set_num_threads(1)
    env = VecNormalize(_copies(lambda copy: _WithLastStep(problem.make(seed, copy))), gamma=0.9)
    networks = {"pi": [64], "vf": [64]}
    model = RecurrentPPO(
        "MlpLstmPolicy",
        env,
        learning_rate=1e-3,
        n_steps=1024,
        gamma=0.9,
        use_sde=True,
        sde_sample_freq=4,
        policy_kwargs={
            "ortho_init": False,
            "activation_fn": torch.nn.ReLU,
            "lstm_hidden_size": 64,
            "net_arch": networks,
        },
        seed=seed,
    )
    state, action = None, np.zeros(env.action_space.shape)

    def player(observation: np.ndarray, reward: float | None) -> np.ndarray:
        nonlocal state, action
        if reward is None:
            state, action, reward = None, np.zeros_like(action), 0.0
        seen = env.normalize_obs(np.float32([*observation, *action, reward]))
        action, state = model.predict(seen, state, deterministic=True)
        return action

    _race(model, judge, player)


class _WithLastStep(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._added = env.action_space.shape[0] + 1
        self.observation_space = gym.spaces.Box(
            -np.inf, np.inf, (env.observation_space.shape[0] + self._added,)
        )

    def reset(self, **options: Any) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(**options)
        return np.pad(observation, (0, self._added)), info

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        observation, reward, *others = self.env.step(action)
        return np.float32([*observation, *action, reward]), reward, *others


def _copies(make: Callable[[int], gym.Env]) -> DummyVecEnv:
    return DummyVecEnv([partial(make, copy) for copy in range(4)])


def _race(model: Any, judge: Judge, player: Player | None = None) -> None:
    player = player or (lambda observation, _: model.predict(observation, deterministic=True)[0])
    model.learn(10**9, callback=lambda *_: judge.goes_on(lambda: player), log_interval=None)
