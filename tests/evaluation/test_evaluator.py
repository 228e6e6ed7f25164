import random

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.envs import GymWrapper, SerialEnv, TransformedEnv

from tests.envs import outside
from tests.envs.own import SMALL, Bead, Wire, set_mark, steady
from trl_crl.agents import Agent, Policy
from trl_crl.api import train
from trl_crl.envs import External, Transformed, explicit
from trl_crl.errors import ConfigError, RunError
from trl_crl.evaluation import Diagnostics, continual_measures, evaluate
from trl_crl.evaluation.measures import mean
from trl_crl.training.assessor import Assessor

GOALS = torch.tensor([[-0.5], [0.0], [0.5]])


class Global(Wire):
    def reset(self, **keywords):
        super().reset(**keywords)
        self.x = random.random() + np.random.rand() + torch.rand(1).item()
        return self.see(), {}


class Gusty(Global):
    def pay(self):
        return random.random() + np.random.rand() + torch.rand(1).item()


class Counted(Wire):
    made = 0

    def __init__(self):
        super().__init__()
        Counted.made += 1


def test_memory_is_carried_but_not_kept():
    def counting(step):
        memory = step.get("memory", torch.zeros(3, 1)) + 1
        return step.update({"memory": memory, "action": memory})

    scores = evaluate(Bead(3), counting, GOALS)
    assert (
        scores.rollout["action"][0, :, 0].tolist() == [1, 2, 3, 4, 5, 6]
        and scores.lengths.tolist() == [6] * 3
    )
    assert (
        "memory" not in scores.rollout
        and "memory" in evaluate(Bead(3), counting, GOALS, unrecorded=()).rollout
    )


@pytest.mark.parametrize(
    "kind",
    [
        {"make": outside.Slider, "set_task": outside.set_goal},
        {"make": Global, "set_task": set_mark},
        {
            "make": lambda num_envs: SerialEnv(num_envs, lambda: GymWrapper(outside.Slider())),
            "set_task": outside.ignore_task,
        },
    ],
)
def test_scores_do_not_depend_on_how_episodes_are_grouped(kind):
    envs = [External(size, horizon=5, **kind) for size in (6, 1, 4, 7)]
    policy = steady(*[0.0] * envs[0].action_spec.shape[-1])
    whole = evaluate(envs[0], policy, GOALS, seed=3)
    assert len(whole.observations[:, 0].unique(dim=0)) == 6
    for env in envs[1:]:
        turns = evaluate(env, policy, GOALS, seed=3, episodes=2)
        assert turns.returns.equal(whole.returns) and turns.lengths.equal(whole.lengths)
        assert turns.observations.equal(whole.observations)


def test_a_run_with_many_tasks_keeps_few_copies(tmp_path):
    Counted.made, tasks = 0, list(range(50))
    outside_env = ("env=external", f"env.make={__name__}.Counted", "env.set_task=tests.envs.own.set_mark")
    brief = (f"schedule.tasks={tasks}", "schedule.episodes_per_task=1", "evaluation.every=50")
    train(*SMALL, *outside_env, *brief, "train.updates_per_episode=0.05", f"run_dir={tmp_path}")
    returns = np.genfromtxt(tmp_path / "evaluation.csv", delimiter=",", skip_header=1)[:, 3]
    np.testing.assert_allclose(returns, -6 * np.array(tasks), atol=21)
    assert Counted.made < 80  # A copy for each episode would be 400.


def test_the_seed_covers_the_global_generators_and_leaves_them_alone():
    env, before = External(3, make=Gusty, set_task=set_mark, horizon=4), torch.get_rng_state()
    first, again, other = (evaluate(env, steady(0.0), GOALS, seed=seed).returns for seed in (1, 1, 2))
    assert first.equal(again) and not first.equal(other) and torch.get_rng_state().equal(before)


def test_a_module_acts_in_evaluation_mode_and_is_put_back():
    network = torch.nn.Sequential(torch.nn.Sigmoid().eval(), torch.nn.Dropout(0.9))
    scores = evaluate(Bead(3), TensorDictModule(network, ["observation"], ["action"]), GOALS)
    assert (scores.rollout["action"][:, 0] == 0.5).all()
    assert [module.training for module in network] == [False, True]


@pytest.mark.parametrize("size", [2, 4])
def test_a_batch_must_divide_among_the_goals(size):
    with pytest.raises(ConfigError, match=f"{size} envs cannot be shared equally among 3 goals"):
        evaluate(Bead(size), steady(0.0), GOALS)


def test_nan_is_never_averaged_away():
    assert mean([1, None, 3]) == 2 and mean([None]) is None and mean([]) is None
    with pytest.raises(RunError, match="1 in 2 are NaN"):
        mean([1, np.nan])
    with pytest.raises(RunError, match="error of task 1 after block 0 is nan"):
        continual_measures(np.array([[1, np.nan], [1, 2]]), [0, 1], [0, 1], "error")


def test_an_assessor_closes_its_envs_once():
    closed = []
    make = type("Owning", (Wire,), {"close": lambda self: closed.append(self)})
    plain, inner = (External(size, make=make, set_task=set_mark, horizon=3) for size in (2, 3))
    agent, schedule = Agent(2, 1), explicit([0.0], 1)
    diagnostics = Diagnostics(agent, Transformed(TransformedEnv(inner)), schedule.goals, 0)
    assessor = Assessor(Policy(agent), plain, schedule, None, diagnostics)
    for owner in (assessor, assessor, plain, inner):
        owner.close()
        assert len(closed) == len(set(closed)) == 5
