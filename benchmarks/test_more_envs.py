"""The further benchmarks beside envpool, and the Gymnasium bridges beside TorchRL's GymWrapper."""

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import GymWrapper

from benchmarks.peers import vector_envs
from benchmarks.race import OURS
from trl_crl.envs import Ant, External, HalfCheetah, MotorReacher

STEPS = 50
ENVS = {"HalfCheetah-v5": HalfCheetah, "Ant-v5": Ant, "Reacher-v5": MotorReacher}


@pytest.mark.parametrize("contender", [OURS, "envpool"])
@pytest.mark.parametrize("size", [20, 256])
@pytest.mark.parametrize("name", ENVS)
def test_rollout(race, name, size, contender):
    work, options = (
        f"{ENVS[name].__name__} episodes, {size} envs",
        {"cores": 2, "rounds": 51 if size < 100 else 5},
    )
    if contender != OURS:
        pytest.importorskip(contender)
        race(
            work,
            contender,
            vector_envs.make_rollout(contender, size, STEPS, name),
            STEPS * size,
            "steps",
            **options,
        )
        return
    torch.set_num_threads(2)
    env = ENVS[name](size)

    def play():
        env.set_seed(0)
        torch.manual_seed(0)
        return env.episodes(steps=STEPS)

    # Steps after a fall are not simulated, so they do not count.
    steps = int(play().get("mask", torch.ones(size, STEPS)).sum())
    race(work, OURS, play, steps, "steps", **options)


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

    race("`trl_crl/Reacher-v0` episode", contender, play, STEPS, "steps", rounds=25)
