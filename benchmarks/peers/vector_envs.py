"""Batches of MuJoCo envs from Gymnasium and from EnvPool."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

# The same work as ours, which leaves out Ant's contact forces and the pass that finds them.
OPTIONS = {("envpool", "Ant-v5"): {"use_contact_force": False}}


def make_envs(library: str, name: str, num_envs: int, steps: int) -> Any:
    options = {"max_episode_steps": steps, **OPTIONS.get((library, name), {})}
    if library == "gymnasium":
        # The async mode takes a process for each env, and its pipes cost more than a Reacher step.
        return gym.make_vec(name, num_envs, vectorization_mode="sync", **options)
    if library == "envpool":
        import envpool

        # It starts a thread for each core.
        return envpool.make_gymnasium(name, num_envs=num_envs, post_constraint=False, **options)
    raise ValueError(f"library must be gymnasium or envpool, not {library!r}")


def make_rollout(
    library: str, num_envs: int, steps: int = 50, name: str = "Reacher-v5"
) -> Callable[[], None]:
    """Reset, then take `steps` steps in every env, with random actions drawn beforehand."""
    envs = make_envs(library, name, num_envs, steps)
    shape = steps, num_envs, envs.action_space.shape[-1]
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(envs.action_space.dtype)

    def rollout() -> None:
        envs.reset()
        for action in actions:
            envs.step(action)

    rollout()
    return rollout
