"""The screening before training refuses faulty envs, on evidence, and lets sound ones through."""

import random
import threading

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from torchrl.envs import GymEnv, GymWrapper, TransformedEnv, VecNormV2

from tests.envs import outside
from tests.envs.own import SMALL, Bead, Wire
from trl_crl.config.overrides import compose
from trl_crl.config.validation import validate
from trl_crl.errors import ConfigError, UserError

OPEN = []


def check(name, *more):
    """Validate a run on the env, or the function that sets Pendulum's task, of that name in this module."""
    thing, path = globals()[name], f"{__name__}.{name}"
    if name.startswith("set_"):
        env = "env=external", "env.id=Pendulum-v1", f"env.set_task={path}"
    elif name.endswith("bead") or (isinstance(thing, type) and issubclass(thing, Bead)):
        env = "env=custom", f"env._target_={path}"
    else:
        env = "env=external", f"env.make={path}", "env.set_task=tests.envs.own.set_mark"
    validate(compose(*env, *SMALL, "agent=sac", "schedule.tasks=[2,9]", *more))


class NoSeed(Wire):
    def reset(self):
        return super().reset()


class NoInfo(Wire):
    def reset(self, **keywords):
        return super().reset(**keywords)[0]


class FourValues(Wire):
    def step(self, action):
        return *super().step(action)[:3], {}


class Narrow(Wire):
    def see(self):
        return np.float32([self.x])


class Unseeded(Wire):
    def pay(self):
        return super().pay() + np.random.default_rng().normal()


class Tiring(Wire):
    steps = 0

    def pay(self):
        self.steps += 1
        return super().pay() - self.steps / 100


class Redrawing(Wire):
    resets = 0

    def reset(self, **keywords):
        first = super().reset(**keywords)
        self.mark, self.resets = self.np_random.uniform(), self.resets + 1
        return first


class Sharing(Wire):
    shared = np.zeros(1)
    mark = property(lambda self: self.shared[0], lambda self, value: self.shared.fill(value))


class FirstGoalOnly(Bead):
    def _move(self, action, goal):
        return super()._move(action, goal[0])


class Unrestarted(Bead):
    def _restart(self, chosen):
        return self.place


def wrapped_four_values():
    return wrappers.TimeLimit(FourValues(), 9)


def normalised_observations():
    return wrappers.NormalizeObservation(Wire())


def normalised_rewards():
    return wrappers.NormalizeReward(Wire())


def normalised_bead(num_envs):
    return TransformedEnv(Bead(num_envs), VecNormV2(["observation"], reduce_batch_dims=True))


def one_instance(made=Wire()):  # noqa: B008
    return made


def set_on_wrapper(env, task):
    env.g = task[0]


def set_misspelt(env, task):
    env.unwrapped.gravity = task[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NoSeed", "reset must take seed"),
        ("NoInfo", r"reset must return \(observation, info\)"),
        ("FourValues", "step must return"),
        ("wrapped_four_values", "step must return"),
        ("Narrow", r"shape \[1\] in place of \[2\]"),
        ("Unseeded", "self.np_random"),
        ("Tiring", "depends on those before"),
        ("Unrestarted", "depends on those before"),
        ("normalised_observations", "scaling.observation"),
        ("normalised_rewards", "scaling.reward"),
        ("normalised_bead", "scaling.observation"),
        ("Redrawing", "tasks do not differ, because reset overwrites mark"),
        ("set_on_wrapper", "tasks do not differ, because set_task only adds the attribute g to TimeLimit"),
        ("set_misspelt", "attribute gravity to PendulumEnv"),
        ("Sharing", "each other's task"),
        ("FirstGoalOnly", "each other's task"),
        ("one_instance", "a new env at each call"),
    ],
)
def test_a_faulty_env_is_refused_with_the_cause(name, message):
    with pytest.raises(UserError, match=message):
        check(name)


def test_a_task_written_on_torchrls_wrapper_is_refused():
    with pytest.raises(ConfigError, match="attribute g to GymEnv"):
        check("torchrl_pendulum", f"env.set_task={__name__}.set_on_wrapper")


class Late(Wire):
    def pay(self):
        return self.mark * (self.t == 40)


class Global(Wire):
    def __init__(self):
        super().__init__()
        self.wind = np.random.rand()

    def pay(self):
        return super().pay() + self.wind + random.random() + np.random.rand() + torch.rand(1).item()


class Breezy(Bead):
    def __init__(self, num_envs: int):
        super().__init__(num_envs)
        self.wind = self.rng.normal()

    def _move(self, action, goal):
        return super()._move(action + self.wind + torch.randn_like(action), goal)


class Timed(Bead):
    """The task only says when the second bead stops, after which the first gets its random numbers."""

    def _move(self, action, goal):
        self.place[self.live] += torch.randn(int(self.live.sum()))
        return self.place, 0 * action, (goal > 5) & (torch.arange(len(goal)) == 1).unsqueeze(1)


def torchrl_pendulum():
    return GymEnv("Pendulum-v1")


def torchrl_wire():
    return GymWrapper(Wire())


@pytest.mark.parametrize(
    "settings",
    [
        ("Late", "env.horizon=50"),
        ("Global",),
        ("Breezy",),
        ("Timed",),
        ("torchrl_wire",),
        ("Redrawing", "schedule.tasks=[1,1]"),
        ("torchrl_pendulum", f"env.set_task={outside.__name__}.set_gravity"),
    ],
)
def test_a_sound_env_passes_in_silence(settings, caplog):
    check(*settings)
    assert not [record for record in caplog.records if record.name.startswith("trl_crl")]


class Sparse(Wire):
    def pay(self):
        return float(abs(self.x - self.mark) < 1e-9)


class Deferring(Sparse):
    """Its reset hands the task to a simulator that cannot be looked into."""

    def reset(self, **keywords):
        self.simulator = threading.local()
        self.simulator.mark, self.mark = self.mark, 0.0
        return super().reset(**keywords)


class Bonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + (self.unwrapped.x == self.g)


def sparse_wrapper():
    return Bonus(Wire())


class Blind(Bead):
    def _move(self, action, goal):
        return super()._move(action, 0 * goal)


@pytest.mark.parametrize(
    "settings",
    [("Sparse",), ("Deferring",), ("Blind",), ("sparse_wrapper", f"env.set_task={__name__}.set_on_wrapper")],
)
def test_without_evidence_there_is_only_a_warning(settings, caplog):
    check(*settings)
    assert "No difference between tasks was seen" in caplog.text


class Owning(Wire):
    def __init__(self, most=99, unseeded=False):
        if len(OPEN) == most:
            raise OSError("no licence left")
        super().__init__()
        self.unseeded = unseeded
        OPEN.append(self)
        Owning.made += 1

    def pay(self):
        return super().pay() + self.unseeded * np.random.default_rng().normal()

    def close(self):
        OPEN.remove(self)


def test_a_sweep_tries_its_env_once_and_closes_every_copy():
    Owning.made = 0
    for seed in range(3):
        check("Owning", f"seed={seed}")
    assert Owning.made == 3 + 4 and not OPEN


@pytest.mark.parametrize(
    ("override", "error"),
    [
        ("+env.options={most:3}", OSError),
        ("+env.options={unseeded:true}", ConfigError),
        ("env.hide=[x]", ConfigError),
    ],
)
def test_copies_are_closed_on_errors_too(override, error):
    Owning.made = 0
    with pytest.raises(error) as held:  # The traceback keeps them from the garbage collector.
        check("Owning", override)
    assert held.tb and Owning.made and not OPEN
