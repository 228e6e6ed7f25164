"""Episodes on random actions, beside envpool and Gymnasium."""

from importlib import resources

import mujoco
import pytest
import torch

from benchmarks.peers import vector_envs
from benchmarks.race import OURS
from trl_crl.envs import Ant, HalfCheetah, MotorReacher, PointReacher, Reacher, models

STEPS = 50
ON_MUJOCO = {Reacher: "Reacher-v5", MotorReacher: "Reacher-v5", HalfCheetah: "HalfCheetah-v5", Ant: "Ant-v5"}
SHORT_CUTS = {
    "Reacher (trimmed)": Reacher,
    "Reacher (closed form)": lambda size: Reacher(size, backend="torch"),
    "Point": PointReacher,
}


def episodes(env):
    """A call that plays the same episodes each time, and its steps. Those after a fall are not simulated."""

    def play():
        env.set_seed(0)
        torch.default_generator.manual_seed(0)
        return env.episodes(steps=STEPS)

    return play, int(play().get("mask", torch.ones(*env.batch_size, STEPS)).sum())


def peer(library, size, name="Reacher-v5"):
    pytest.importorskip(library)
    steps = 5 if library == "gymnasium" and size > 100 else STEPS
    return vector_envs.make_rollout(library, size, steps, name), steps * size


@pytest.mark.parametrize("size", [20, 256])
@pytest.mark.parametrize("kind", ON_MUJOCO)
def test_on_the_same_model(race, kind, size, monkeypatch):
    if ON_MUJOCO[kind] == "Reacher-v5":
        xml = resources.files("gymnasium") / "envs" / "mujoco" / "assets" / "reacher.xml"
        monkeypatch.setattr(models, "gymnasium_model", lambda _: mujoco.MjModel.from_xml_path(str(xml)))
    torch.set_num_threads(2)
    calls = {OURS: episodes(kind(size)), "envpool": peer("envpool", size, ON_MUJOCO[kind])}
    race.in_turns(f"{kind.__name__}, {size} envs", calls, "steps", cores=2, rounds=25 if size < 100 else 3)


@pytest.mark.parametrize("size", [20, 1024])
@pytest.mark.parametrize("name", SHORT_CUTS)
def test_short_cuts(race, name, size):
    torch.set_num_threads(2 if "trimmed" in name else 1)
    calls = {OURS: episodes(SHORT_CUTS[name](size))}
    if name != "Point":
        calls |= {f"{library}'s MuJoCo": peer(library, size) for library in ("envpool", "gymnasium")}
    race.in_turns(f"{name}, {size} envs", calls, "steps", cores=2, rounds=9 if size < 100 else 3)


@pytest.mark.parametrize("size", [20, 1024])
@pytest.mark.parametrize("name", SHORT_CUTS)
def test_step(race, name, size):
    env = SHORT_CUTS[name](size)
    current = env.rand_action(env.reset())
    call = lambda: [env.step(current.copy()) for _ in range(10)]  # noqa: E731
    race(f"{name} `step`, {size} envs", OURS, call, 10 * size, "steps")
