"""Whatever an env hands over is copied, shaped and checked."""

import math
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import assert_close
from torchrl.envs import GymWrapper, RewardSum, TransformedEnv

from tests.envs.own import SMALL, Bead, Wire, set_mark, steady
from trl_crl.api import train
from trl_crl.envs import Ant, External, HalfCheetah, MotorReacher, PointReacher, Reacher, Transformed, reacher
from trl_crl.errors import RunError
from trl_crl.evaluation import evaluate

GOALS = torch.tensor([[1.0], [4.0]])


def altered(change):
    """Two beads, whose observation, reward and end at 2 past the goal go through `change`."""

    class Altered(Bead):
        def _move(self, action, goal):
            assert action.isfinite().all()
            place, reward = super()._move(action, goal)
            outcome = change(place, reward, place >= goal + 2)
            action.zero_()
            goal.zero_()
            return outcome

    return Altered(2)


@pytest.mark.parametrize(
    "change",
    [
        lambda *outcome: outcome,
        lambda *outcome: [part[:, 0] for part in outcome],
        lambda *outcome: [part.double() for part in outcome],
        lambda *outcome: [part.long() for part in outcome],
        lambda *outcome: [part.numpy() for part in outcome],
        lambda *outcome: [part[:, 0].tolist() for part in outcome],
        lambda place, reward, end: (place, reward, torch.zeros(2), end),
    ],
)
def test_ordinary_forms_give_the_right_data(change):
    scores = evaluate(altered(change), steady(1.0), GOALS)
    assert scores.observations[..., 0].tolist() == [[0, 1, 2, 3, 3, 3, 3], [0, 1, 2, 3, 4, 5, 6]]
    assert scores.returns.tolist() == [-3, -9] and scores.errors.tolist() == [2, 2]
    assert scores.rollout["next", "reward"].dtype == scores.observations.dtype == torch.float32
    assert (scores.rollout["next", "last_action"] == 1).all() and scores.lengths.tolist() == [3, 6]


def at(place, value, fault):
    """`value`, with `fault` for the second bead when it is at 2."""
    return value.double().masked_fill((place == 2) & torch.tensor([[False], [True]]), fault)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, r, end: (at(x, x, math.nan), r), r"step 2 of the task \[4\]: the observation is NaN"),
        (lambda x, r, end: (x, at(x, r, -math.inf)), r"step 2 of the task \[4\]: the reward is -inf"),
        (lambda x, r, end: (x, at(x, r, 1e300)), "the reward is inf"),
        (lambda x, r, end: (x, r, at(x, end, math.nan)), "the terminated is NaN"),
        (lambda x, r, end: (x.repeat(1, 2), r), r"observation must have shape \[2, 1\], not \[2, 2\]"),
        (lambda x, r, end: (x, r.mean()), r"reward must have shape \[2, 1\], not \[\]"),
        (lambda x, r, end: (x, r, end, {}), "truncated must be numbers, not dict"),
        (lambda x, r, end: x, "_move must return"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"break_when_any_done": False, "trust_policy": True}])
def test_a_fault_names_the_env_the_quantity_the_task_and_the_step(change, message, options):
    env = altered(change)
    env.set_task(GOALS)
    with pytest.raises(RunError, match=f"Altered .*{message}"):
        env.rollout(6, steady(1.0), **options)


def test_what_follows_an_early_end_counts_for_nothing():
    def spoiled(place, reward, end):
        late = (place > 3) & torch.tensor([[True], [False]])
        return place.masked_fill(late, math.nan), reward.masked_fill(late, math.nan), end

    env = altered(spoiled)
    env.error = lambda observation: env.place[:, 0]
    scores = evaluate(env, lambda step: step.set("action", step["observation"] * 0 + 1), GOALS)
    assert scores.returns.tolist() == [-3, -9] and scores.errors.tolist() == [3, 6]


def test_a_nan_error_stops_an_evaluation():
    env = Bead(2)
    env.error = lambda observation: torch.tensor([0, math.nan])
    with pytest.raises(RunError, match=r"Bead .* step 6 of the task \[4\]: the error is NaN"):
        evaluate(env, steady(1.0), GOALS)


@pytest.mark.parametrize("make", [PointReacher, lambda size: altered(lambda *outcome: outcome)])
def test_a_nan_action_is_not_blamed_on_the_env(make):
    env = make(2)
    with pytest.raises(RunError, match=r"step 3 .* the policy's action is NaN"):
        env.episodes(lambda step: step.set("action", 0 * step["last_action"] / (step["step_count"] - 2)))


@pytest.mark.parametrize("reward", [2, np.int64(2), np.array(2.0), np.array([2.0]), torch.tensor([2.0]), [2]])
def test_a_gymnasium_reward_may_be_any_one_number(reward):
    make = type("Paying", (Wire,), {"pay": lambda self: reward})
    assert evaluate(External(2, make=make, set_task=set_mark, horizon=3), None, GOALS).returns.tolist() == [
        6,
        6,
    ]


class Glitching(Wire):
    """It fails on one task, in a state that only a real run reaches."""

    def pay(self):
        return math.nan if self.mark == 3 and self.t == 4 else super().pay()


def test_a_nan_reward_stops_a_run_before_anything_holds_it(tmp_path):
    env = "env=external", f"env.make={__name__}.Glitching", "env.set_task=tests.envs.own.set_mark"
    run = "schedule.tasks=[1,3,9]", "evaluation.every=3", "checkpoint_seconds=0", f"run_dir={tmp_path}"
    with pytest.raises(RunError, match=r"Glitching .* step 4 of the task \[3\]: the reward is NaN"):
        train(*SMALL, *env, *run, "agent=sac")
    assert len((tmp_path / "episodes.csv").read_text().splitlines()) == 1 + 6


def cheetahs(**source):
    env = External(2, set_task=lambda env, task: None, horizon=5, **source)
    return env, lambda: env.adapters[1].env.unwrapped.data.qvel


def ours(kind, simulations):
    env = kind(2)
    return env, lambda: simulations(env).qvel[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ours(HalfCheetah, lambda env: env.simulations),
        lambda: ours(Ant, lambda env: env.simulations),
        lambda: ours(Reacher, lambda env: env._arm._simulations),
        lambda: cheetahs(id="HalfCheetah-v5"),
        lambda: cheetahs(make=lambda: GymWrapper(gymnasium.make("HalfCheetah-v5"))),
    ],
)
@pytest.mark.filterwarnings("ignore:.*settotalmass")
def test_a_diverged_simulation_is_an_error_and_a_reset_clears_it(make, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs to a file there.
    env, velocities = make()

    def kick(step):
        if step["step_count"][0] == 2:
            velocities()[:] = 1e12
        return step.set("action", step["last_action"])

    env.set_task(torch.tensor([[0.1], [0.125]]).expand(2, env.task_size))
    with pytest.raises(RunError, match=r"step 3 of the task \[0.125.*diverged"):
        env.episodes(kick, 5)
    assert env.episodes(steps=5).shape == (2, 5)


@pytest.fixture
def meta(monkeypatch):
    """Lets the meta device stand in for a GPU. It has no values, and TorchRL compares those of bounds."""
    monkeypatch.setattr(torch, "allclose", lambda *arguments, **options: True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: PointReacher(2),
        lambda: Reacher(2, backend="torch", compile=False),
        lambda: Bead(2),
        lambda: Transformed(TransformedEnv(PointReacher(2), RewardSum())),
    ],
)
def test_to_moves_the_state(make, meta):
    env = make().to("meta").untransformed
    observation, reward = env._move(env.action_spec.zero(), env._goal)
    assert observation.is_meta and reward.is_meta and env._restart(env.live).is_meta


def test_mujoco_readings_follow_the_env_to_its_device(meta):
    for env in (Reacher(2).to("meta"), MotorReacher(2).to("meta")):
        assert env._restart(torch.ones(2, 1, dtype=torch.bool)).is_meta


def test_compile_reaches_the_env_and_not_torchrl(monkeypatch):
    monkeypatch.setattr(reacher, "can_compile", lambda: True)
    assert Reacher(backend="torch", compile=False)._compiled is None
    assert Reacher(backend="torch", compile=True)._compiled is not None
    env = Reacher(compile=True)
    assert_close(pickle.loads(pickle.dumps(env)).reset(), env.reset())
