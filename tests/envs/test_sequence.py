"""Sequences of different envs, the processes that step them, their `info`, and Meta-World."""

import multiprocessing
import os
import pickle
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

from tests.helpers import TINY, results
from tests.runs import test_resume
from trl_crl.api import load_run, train
from trl_crl.config import problem
from trl_crl.config.overrides import compose
from trl_crl.config.validation import validate
from trl_crl.envs import EnvSequence
from trl_crl.envs.metaworld import metaworld
from trl_crl.envs.tasks import Tasks
from trl_crl.errors import ConfigError, RunError
from trl_crl.evaluation import evaluate

SMALL = [setting for setting in TINY if not setting.startswith("schedule.tasks")]
COUNTERS = (
    "env=sequence",
    "env.make=tests.envs.test_sequence.Counter",
    "schedule.tasks=[{due:2},{due:4},{due:9}]",
)


class Counter(gymnasium.Env):
    """It succeeds at step `due` alone. With a `due` of 4, it gives a further number."""

    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,))
    built = 0

    def __init__(self, due, fault=None):
        self.due, self.fault = due, fault
        Counter.built += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([self.np_random.random()]), {}

    def step(self, action):
        self.steps += 1
        if self.fault == "exit" and multiprocessing.parent_process():
            os._exit(1)
        info = {"success": self.steps == self.due, "length": 10 * self.steps, "=a,b": 1, "note": "text"}
        info |= {"late": self.due} if self.due == 4 else {}
        return (
            np.float32([self.due]),
            "much" if self.fault == "text" else float(action[0]),
            False,
            False,
            info,
        )


def counters(count, *tasks):
    return closing(EnvSequence(count, listed=Tasks(tasks), horizon=5, make=Counter))


def test_numbers_in_info_become_columns_and_measures(tmp_path):
    summary = train(*SMALL, *COUNTERS, "evaluation.within_task=3", f"run_dir={tmp_path}").summary
    episodes = pd.read_csv(tmp_path / "episodes.csv")
    assert " ".join(episodes) == "episode task error return success info_length _a_b length env_steps late"
    assert episodes["success"].tolist() == [1] * 12 + [0] * 6 and (episodes["info_length"] == 60).all()
    assert episodes["late"].fillna(0).tolist() == [0] * 6 + [4] * 6 + [0] * 6
    measures = {name: summary[f"{name}_success"] for name in ("online", "current", "all_tasks", "worst_task")}
    assert measures == pytest.approx({"online": 2 / 3, "current": 2 / 3, "all_tasks": 2 / 3, "worst_task": 0})
    assert (summary["forgetting_success"], summary["next_task_success"], summary["online_late"]) == (
        0,
        0.5,
        4,
    )
    within = pd.read_csv(tmp_path / "within_task.csv")
    assert within[["episode", "block", "success"]].to_numpy().tolist() == [
        [episode + 6 * block, block, block < 2] for block in range(3) for episode in (3, 6, 6)
    ]


def test_a_column_that_comes_late_survives_a_resume(tmp_path):
    settings = *COUNTERS, "evaluation.within_task=2"
    test_resume.train(tmp_path / "alone", *settings)
    test_resume.crash(tmp_path / "resumed", 12, *settings)
    test_resume.train(tmp_path / "resumed", *settings)
    assert results(tmp_path / "resumed") == results(tmp_path / "alone")


def test_evaluation_keeps_a_few_simulators_for_each_task():
    config = validate(compose(*SMALL, *COUNTERS))
    Counter.built = 0
    with closing(problem.make_scoring_env(config, 300)) as env:
        evaluate(env, None, problem.make_schedule(config).goals, episodes=100)
    assert Counter.built <= 3 * 4


def test_several_processes_play_what_one_does_and_then_end():
    played, before = [], set(multiprocessing.active_children())
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with counters(5, {"due": 2}, {"due": 4}) as env:
            assert len(set(multiprocessing.active_children()) - before) == threads - 1
            played.append(evaluate(env, None, torch.tensor([[2.0], [4.0]]), episodes=4))
    assert played[0].rows() == played[1].rows() and set(multiprocessing.active_children()) == before
    torch.testing.assert_close(played[0].rollout, played[1].rollout, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("fault", "cause"), [("text", "step 1 of the task .0, 1.: its reward"), ("exit", "has died")]
)
def test_a_fault_in_another_process_is_named(fault, cause):
    torch.set_num_threads(2)
    with counters(2, {"due": 1}, {"due": 1, "fault": fault}) as env, pytest.raises(RunError, match=cause):
        evaluate(env, None, torch.eye(2))


def test_gymnasium_ids_train_and_deploy(tmp_path):
    tasks = "schedule.tasks=[{id:Pendulum-v1,g:2},{id:Pendulum-v1,g:20}]"
    train(*SMALL, "env=sequence", tasks, "agent=sac", f"run_dir={tmp_path}")
    env = gymnasium.make("Pendulum-v1")
    assert env.action_space.contains(load_run(tmp_path).predict(env.reset()[0]))


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ("[Pendulum-v1,MountainCarContinuous-v0]", "the same spaces, but MountainCarContinuous-v0 has"),
        ("[Pendulum-v1,Pendulem-v1]", "failed on the task Pendulem-v1"),
        ("['os:Pendulum-v1']", "must not name a module"),
        ("[1,2]", "must list names or dicts"),
    ],
)
def test_a_sequence_that_would_fail_later_is_refused_now(tasks, cause):
    with pytest.raises(ConfigError, match=cause):
        validate(compose(*SMALL, "env=sequence", f"schedule.tasks={tasks}"))


def test_without_metaworld_a_run_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "metaworld.env_dict", None)
    with pytest.raises(ConfigError, match="make install-metaworld"):
        validate(compose("env=metaworld"))


@pytest.mark.slow
@pytest.mark.parametrize("sequence", ["metaworld", "cw20"])
def test_each_task_equals_metaworlds_own_step_for_step(sequence):
    import metaworld as package
    from metaworld.types import Task

    config = validate(compose(f"env={sequence}", "agent=sac", "env.horizon=40"))
    names, goals = problem.listed_tasks(config).named, problem.make_schedule(config).goals
    with closing(problem.make_env(config, 1)) as env:
        for name, goal in zip(names, goals, strict=True):
            other = evaluate(env, None, goal, seed=1)
            ours = evaluate(env, None, goal)
            assert not ours.observations[0, 0].equal(other.observations[0, 0])
            kind, drawn = (
                package.ALL_V3_ENVIRONMENTS[f"{name}-v3"],
                env.adapters[0].env.unwrapped._last_rand_vec,
            )
            theirs = kind()
            theirs.set_task(
                Task(name, pickle.dumps({"env_cls": kind, "rand_vec": drawn, "partially_observable": False}))
            )
            first = theirs.reset()[0]
            seen, rewards, _, _, infos = zip(
                *map(theirs.step, ours.rollout["action"][0].numpy()), strict=True
            )
            np.testing.assert_allclose(ours.observations[0], [first, *seen], atol=1e-5, err_msg=name)
            np.testing.assert_allclose(
                ours.rollout["next", "reward"].flatten(), rewards, atol=1e-4, err_msg=name
            )
            assert ours.rows()[0]["success"] == max(info["success"] for info in infos)


@pytest.mark.slow
def test_a_misspelt_task_gets_the_nearest_names():
    with pytest.raises(ConfigError, match=r"no task window-clse\. The nearest are window-close"):
        metaworld("window-clse")
