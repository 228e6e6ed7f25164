import torch

from trl_crl.envs import PointReacher, rotate
from trl_crl.envs.optimum import optimise_actions, straight_to_goal


def make_env(num_envs):
    return PointReacher(num_envs, horizon=5, goal_radius=3.0, disc_radius=3.0, dtype=torch.float64)


def returns(goals, actions):
    env, script = make_env(len(goals)), iter(actions.unbind(1))
    env.set_task(goals)
    return env.rollout(5, lambda step: step.set("action", next(script)))["next", "reward"].sum((1, 2))


def test_the_closed_form_by_hand():
    goal = torch.tensor([[-2.4, 1.8]], dtype=torch.float64)
    expected = torch.tensor([[[-1, 1], [-1, 0.8], [-0.4, 0], [0, 0], [0, 0]]], dtype=torch.float64)
    torch.testing.assert_close(straight_to_goal(goal, 5), expected)


def test_trajectory_optimisation_nears_the_closed_form_and_never_passes_it():
    goals = rotate(3.0, 5, 1, start_angle=0.3).goals
    gap = returns(goals, straight_to_goal(goals, 5)) - returns(goals, optimise_actions(make_env, goals, 2.0))
    assert gap.min() > -1e-9 and gap.max() < 0.02
