import functools
import math
import pickle

import pytest
import torch
from tensordict import TensorDict, assert_close
from torchrl.envs import EnvBase, RewardSum, TransformedEnv, check_env_specs

from tests.envs.test_physics import play
from trl_crl.envs import PointReacher, Reacher, interleaved, rotate, shuffled

ENVS = {
    "point": PointReacher,
    "mujoco": Reacher,
    "torch": functools.partial(Reacher, backend="torch", compile=False),
}


@pytest.fixture(params=ENVS)
def make(request):
    return ENVS[request.param]


@pytest.mark.parametrize("options", [{}, {"reveal_task": True, "dtype": torch.float64}])
@pytest.mark.parametrize("num_envs", [1, 3])
def test_specs(make, num_envs, options):
    check_env_specs(make(num_envs, **options))
    check_env_specs(TransformedEnv(make(num_envs, **options), RewardSum()))


@pytest.mark.parametrize("steps", [3, 5, 9])
def test_quick_rollout_equals_torchrls(make, steps):
    def policy(current):
        total = current.get("total", torch.zeros(2, 1)) + current["last_reward"]
        current["total"], current["next", "note"] = total, -total
        return current.set("action", (current["observation"][:, :2] + total).sin())

    env = make(2, horizon=5)
    ours, theirs = env.rollout(steps, policy), EnvBase.rollout(env, steps, policy, trust_policy=True)
    assert set(ours.keys(True, True)) == set(theirs.keys(True, True))
    assert (ours.shape, ours.names) == (theirs.shape, theirs.names)
    assert_close(ours, theirs, rtol=0, atol=0)


def test_time_out_truncates_without_terminating(make):
    following = make(2, horizon=4).rollout(10)["next"]
    assert following["truncated"][0, :, 0].tolist() == following["done"][0, :, 0].tolist() == [0, 0, 0, 1]
    assert not following["terminated"].any()


def test_goal_does_not_leak(make):
    actions, env = torch.rand(8, 1, 2).expand(8, 2, 2), make(2)
    env.set_task(env.goal_radius * torch.tensor([[1.0, 0], [0, -1]]))
    first, second = play(env, actions)
    differing = {key for key in first.keys(True, True) if not torch.equal(first[key], second[key])}
    assert differing == {"last_reward", ("next", "last_reward"), ("next", "reward")}


def test_partial_reset_leaves_other_envs_and_their_tasks_alone(make):
    action, new_goal = torch.full((2, 2), 0.3), torch.tensor([0.0, 0.1])
    env, untouched, fresh = make(2), make(2), make(2)
    fresh.set_task(new_goal)
    current = env.step_mdp(env.step(env.reset().set("action", action)))
    env.set_task(new_goal)
    current = env.reset(current.set("_reset", torch.tensor([[True], [False]])))
    following = env.step(current.set("action", action))["next"]
    assert_close(following[0], play(fresh, [action])["next"][0, -1])
    assert_close(following[1], play(untouched, [action, action])["next"][1, -1])


def test_a_pickled_env_goes_on_from_where_it_was(make):
    env = make(2)
    env.rollout(3)
    copy = pickle.loads(pickle.dumps(env))
    step = TensorDict({"action": torch.rand(2, 2)}, [2])
    assert_close(copy.step(step.clone()), env.step(step.clone()))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: PointReacher(0), "num_envs must be at least 1"),
        (lambda: PointReacher(goal_radius=11), "goal_radius must be within reach, 0 to 10"),
        (lambda: Reacher(goal_radius=0.3), "goal_radius must be within reach, 0.018 to 0.21"),
        (lambda: Reacher(backend="jax"), "backend must be"),
        (lambda: PointReacher(3).set_task(torch.zeros(2, 2)), r"shape \[3, 2\] or \[2\]"),
        (lambda: PointReacher().set_task([math.nan, 0]), "finite"),
        (lambda: play(PointReacher(3), torch.zeros(1, 3, 1)), r"action must have shape \[3, 2\]"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_rotate():
    schedule = rotate(2.0, tasks=4, episodes_per_task=3, start_angle=math.pi / 2, turns=-1)
    torch.testing.assert_close(schedule.goals, torch.tensor([[0, 2], [2, 0], [0, -2], [-2, 0]]).double())
    assert [schedule.task(episode) for episode in range(schedule.episodes)] == sorted([0, 1, 2, 3] * 3)


def test_shuffled_has_the_same_blocks_in_a_seeded_order():
    first, again, other = (shuffled(1.0, 20, 5, seed=seed) for seed in (0, 0, 1))
    assert first.order == again.order != other.order
    assert sorted(first.order) == list(range(20)) != list(first.order)
    assert torch.equal(first.goals, rotate(1.0, 20, 5).goals)


def test_interleaving_meets_every_task_in_each_run_of_episodes():
    schedule = interleaved(1.0, tasks=5, episodes_per_task=3, seed=1)
    tasks = [schedule.task(episode) for episode in range(schedule.episodes)]
    assert len(tasks) == 15 and all(sorted(tasks[start : start + 5]) == list(range(5)) for start in range(11))
