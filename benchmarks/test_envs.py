import pytest
import torch

from benchmarks.peers import vector_envs
from benchmarks.race import OURS
from trl_crl.envs import PointReacher, Reacher

ENVS = {
    "Reacher (torch)": lambda size: Reacher(size, backend="torch"),
    "Reacher (MuJoCo)": Reacher,
    "Point": PointReacher,
}
sizes = pytest.mark.parametrize("size", [20, 1024])


def work(name, size):
    return f"{name} `rollout`, {size} envs"


@sizes
@pytest.mark.parametrize("name", ENVS)
def test_rollout(race, name, size):
    if name == "Reacher (MuJoCo)":
        torch.set_num_threads(2)
    env = ENVS[name](size)
    race(
        work(name, size),
        OURS,
        lambda: env.rollout(50),
        50 * size,
        "steps",
        cores=2,
        rounds=15 if size < 100 else 5,
    )


@sizes
@pytest.mark.parametrize("library", ["envpool", "gymnasium"])
def test_rollout_of_peer(race, library, size):
    pytest.importorskip(library)
    steps = 5 if (library, size) == ("gymnasium", 1024) else 50
    rollout = vector_envs.make_rollout(library, size, steps)
    race(
        work("Reacher (torch)", size),
        library,
        rollout,
        steps * size,
        "steps",
        cores=2,
        rounds=15 if size < 100 else 2,
    )
    race.also(work("Reacher (MuJoCo)", size))


@sizes
@pytest.mark.parametrize("name", ENVS)
def test_step(race, name, size):
    env = ENVS[name](size)
    current = env.rand_action(env.reset())
    race(
        f"{name} `step`, {size} envs",
        OURS,
        lambda: [env.step(current.copy()) for _ in range(10)],
        10 * size,
        "steps",
    )
