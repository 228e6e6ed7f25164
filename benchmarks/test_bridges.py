"""The Gymnasium bridges, beside TorchRL's GymWrapper."""

import gymnasium
import numpy as np
import pytest
from torchrl.envs import GymWrapper

from benchmarks.race import OURS
from trl_crl.envs import External

STEPS = 50


@pytest.mark.parametrize("contender", [OURS, "GymWrapper"])
@pytest.mark.parametrize("size", [1, 20])
@pytest.mark.parametrize("name", ["Pendulum-v1", "HalfCheetah-v5"])
def test_gymnasium_env_in_torchrl(race, name, size, contender):
    if contender == OURS:
        env = External(size, id=name, set_task=lambda env, task: None, horizon=200)
    elif size == 1:
        env = GymWrapper(gymnasium.make(name))
    else:
        same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        env = GymWrapper(gymnasium.make_vec(name, size, "sync", vector_kwargs=same_step))
    race(
        f"`External` {name} `rollout`, batch of {size}",
        contender,
        lambda: env.rollout(STEPS),
        STEPS * size,
        "steps",
    )


@pytest.mark.parametrize("contender", [OURS, "GymWrapper", "Gymnasium's Reacher-v5"])
def test_our_env_in_gymnasium(race, contender):
    env = gymnasium.make("trl_crl/Reacher-v0" if contender == OURS else "Reacher-v5")
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, 2)).astype(np.float32)
    wrapped = GymWrapper(env) if contender == "GymWrapper" else None

    def play():
        if wrapped is not None:
            return wrapped.rollout(STEPS)
        env.reset()
        return [env.step(action) for action in actions]

    race("`trl_crl/Reacher-v0` (trimmed) episode", contender, play, STEPS, "steps", rounds=25)
