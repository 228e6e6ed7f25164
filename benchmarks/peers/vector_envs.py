"""Batches of Reacher-v5 from Gymnasium and from EnvPool."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np


def make_envs(library: str, num_envs: int, steps: int) -> Any:
    if library == "gymnasium":
        # The async mode takes a process for each env, and its pipes cost more than a Reacher step.
        return gym.make_vec("Reacher-v5", num_envs, vectorization_mode="sync", max_episode_steps=steps)
    if library == "envpool":
        import envpool

        # It starts a thread for each core.
        return envpool.make_gymnasium("Reacher-v5", num_envs=num_envs, max_episode_steps=steps)
    raise ValueError(f"library must be gymnasium or envpool, not {library!r}")


def make_rollout(library: str, num_envs: int, steps: int = 50) -> Callable[[], None]:
    """Reset, then take `steps` steps in every env, with random actions drawn beforehand."""
    envs = make_envs(library, num_envs, steps)
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, num_envs, 2)).astype(envs.action_space.dtype)

    def rollout() -> None:
        envs.reset()
        for action in actions:
            envs.step(action)

    rollout()
    return rollout
