"""SAC from Stable-Baselines3 ("sb3") and from its JAX port ("sbx"), on the CPU."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.peers.shape import Shape

ONE_UPDATE_A_STEP = {"learning_starts": 0, "gradient_steps": -1}


class Spaces(gym.Env):
    """Only tells the library how large the networks are."""

    def __init__(self, shape: Shape) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (shape.observation,))
        self.action_space = gym.spaces.Box(-1.0, 1.0, (shape.action,))


def make_model(library: str, env: DummyVecEnv, shape: Shape, **settings: Any) -> Any:
    policy: dict[str, Any] = {"net_arch": list(shape.hidden)}
    if library == "sb3":
        from stable_baselines3 import SAC

        policy["optimizer_kwargs"] = {"fused": True}
    elif library == "sbx":
        from sbx import SAC  # type: ignore[assignment]
    else:
        raise ValueError(f"library must be sb3 or sbx, not {library!r}")
    model = SAC("MlpPolicy", env, batch_size=shape.batch_size, policy_kwargs=policy, device="cpu", **settings)
    model.set_logger(Logger(folder=None, output_formats=[]))
    return model


def make_update(library: str, shape: Shape, updates: int) -> Callable[[], None]:
    """`updates` gradient steps with their sampling. SBX runs them all in one jitted loop."""
    stored = 200 * shape.horizon
    model = make_model(library, DummyVecEnv([lambda: Spaces(shape)]), shape, buffer_size=stored)
    buffer, random = model.replay_buffer, np.random.default_rng(0)
    for array in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards):
        array[:] = random.uniform(-1, 1, array.shape)
    buffer.full = True

    def update() -> None:
        # SBX reads its last losses back before it returns, so this waits for JAX.
        model.train(gradient_steps=updates, batch_size=shape.batch_size)

    # SBX compiles again on its second call, when its state has changed type.
    update()
    update()
    return update


def make_training(library: str, shape: Shape, steps: int, num_envs: int = 10) -> Callable[[], None]:
    """`steps` env steps of Reacher-v5, counted over all envs, with one update for each.

    It alternates an episode in every env with that many updates, or less when `steps` asks for less.
    Reacher-v5 sets the sizes of observations and actions.
    """
    if steps % num_envs:
        raise ValueError(f"steps ({steps}) must be a multiple of num_envs ({num_envs})")
    # learn() runs whole rounds, so a round has to divide `steps`.
    train_freq = max(n for n in range(1, shape.horizon + 1) if steps // num_envs % n == 0)
    # Reacher steps faster than a subprocess can answer.
    env = DummyVecEnv([lambda: gym.make("Reacher-v5", max_episode_steps=shape.horizon)] * num_envs)
    model = make_model(library, env, shape, train_freq=train_freq, **ONE_UPDATE_A_STEP)

    def train(count: int = steps) -> None:
        model.learn(count, log_interval=None, reset_num_timesteps=False)

    train(2 * train_freq * num_envs)
    return train


def train_seeds(shape: Shape, seeds: int, steps: int, num_envs: int = 10) -> None:
    """SBX's seeds in turn. They share one model, set back to its start, so that none compiles again."""
    env = DummyVecEnv([lambda: gym.make("Reacher-v5", max_episode_steps=shape.horizon)] * num_envs)
    model = make_model("sbx", env, shape, train_freq=shape.horizon, buffer_size=steps, **ONE_UPDATE_A_STEP)
    start = model.policy.actor_state, model.policy.qf_state, model.ent_coef_state
    for seed in range(seeds):
        model.policy.actor_state, model.policy.qf_state, model.ent_coef_state = start
        model.replay_buffer.reset()
        model.set_random_seed(seed)
        model.learn(steps, log_interval=None)
