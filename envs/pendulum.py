"""Gymnasium's own Pendulum, for `External`."""

from collections.abc import Mapping

import gymnasium
from gymnasium.wrappers import TransformObservation


def velocity_only() -> gymnasium.Env:
    """Pendulum-V of pomdp-baselines: the angle is hidden. `External` keeps the time."""
    env = gymnasium.make("Pendulum-v1").unwrapped
    return TransformObservation(env, lambda seen: seen[2:], gymnasium.spaces.Box(-8, 8, (1,)))


def set_physics(env: gymnasium.Env, task: Mapping[str, float]) -> None:
    """Set any of the gravity `g`, the mass `m` and the length `l`."""
    if unknown := task.keys() - {"g", "m", "l"}:
        raise ValueError(f"a pendulum has g, m and l, not {sorted(unknown)}")
    vars(env.unwrapped).update(task)
