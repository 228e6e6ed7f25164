"""Fine-tuning, PackNet and ClonEx-SAC."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from tests.helpers import TINY, results, tiny_config
from tests.runs import test_resume
from tests.training.test_learner import assert_compiled_equals_eager
from trl_crl.api import train
from trl_crl.config import builders
from trl_crl.errors import ConfigError, RunError
from trl_crl.report.groups import group_runs
from trl_crl.report.runs import load_runs

BUSY = "train.num_envs=2", "train.updates_per_episode=2", "network.layer_norm=true", "progress=false"


def tasks_of(tmp_path, *settings):
    """The trainer, after each of its tasks."""
    trainer = builders.make_trainer(tiny_config(*BUSY, *settings, f"run_dir={tmp_path}"))
    while not trainer.clock.finished:
        trainer.advance()
        if trainer.clock.at_boundary:
            yield trainer


def actions(trainer, task):
    seen = torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    goal = (trainer.clock.schedule.goals[task].float() / 10).expand(50, -1)
    return trainer.learner.agent.actor.act(torch.zeros(50, 2), seen, goal).detach()


@pytest.mark.parametrize("schedule", ["rotate", "shuffled", "cycle"])
@pytest.mark.parametrize("compiled", ["false", pytest.param("true", marks=pytest.mark.slow)])
def test_packnets_earlier_tasks_keep_exactly_their_actions(schedule, compiled, tmp_path):
    learned = {}
    for trainer in tasks_of(tmp_path, "agent=packnet", f"schedule={schedule}", f"compile={compiled}"):
        task = trainer.clock.schedule.order[trainer.clock.block - 1]
        learned.setdefault(task, actions(trainer, task))
        assert all(actions(trainer, task).equal(then) for task, then in learned.items())
    actor = trainer.learner.agent.actor
    for number in actor.packed:
        owners, weights = actor.owners(number), actor.mlp[number].weight
        assert owners.flatten().bincount().tolist() == pytest.approx([owners.numel() / 3] * 3, abs=1)
        assert all(weights[owners == head].count_nonzero() > 5 for head in range(3))


def test_packnet_trains_the_network_that_acts(tmp_path):
    for trainer in tasks_of(tmp_path, "agent=packnet"):
        actor, seen = trainer.learner.agent.actor, torch.randn(5, 2)
        goal = actor.tasks[actor.current].expand(5, -1)
        torch.testing.assert_close(
            actor.moments(seen, goal)[0].tanh(), actor.act(torch.zeros(5, 2), seen, goal)
        )


def test_clonex_loss_is_the_divergence_from_what_each_task_ended_with(tmp_path):
    stages = tasks_of(tmp_path, "agent=clonex", "algorithm.samples=7")
    trainer = next(stages)
    agent = trainer.learner.agent
    seen, goal = agent.algorithm.observations[:7] / 10, agent.actor.tasks[0].expand(7, -1)

    def policy():
        mean, log_std = agent.actor.moments(seen, goal)
        return Normal(mean.detach(), log_std.detach().exp())

    then = policy()
    for _ in range(2):
        trainer.advance()
    batch = trainer.learner.sample(1)[0]
    expected = 100 * kl_divergence(then, policy()).sum(-1)[batch["noise", "clone"]].mean()
    assert expected > 0
    torch.testing.assert_close(agent.losses(batch)[0]["loss_cloning"], expected, rtol=1e-2, atol=1e-5)


def test_clonex_tries_each_earlier_head_and_then_explores_with_the_best(tmp_path):
    settings = "agent=clonex", "schedule.episodes_per_task=12", "algorithm.exploring_steps=48"
    stages = tasks_of(tmp_path, *settings)
    trainer, acted, returns = next(stages) and next(stages), [], []
    collect = trainer.collector

    class Spy:
        size = collect.size

        def __call__(self, goals, seed):
            acted.append(int(trainer.learner.agent.actor.stand_in))
            episodes, rows = collect(goals, seed)
            returns.append(sum(row["return"] for row in rows))
            return episodes, rows

    trainer.collector = Spy()
    next(stages)
    best = int(returns[1] > returns[0])
    assert acted == [0, 1, best, best, 2, 2]


@pytest.mark.parametrize(
    ("agent", "label"), [("finetune", "boundaries"), ("packnet", "tasks"), ("clonex", "tasks")]
)
def test_each_keeps_no_old_data_resumes_exactly_and_is_labelled(agent, label, tmp_path):
    assert [len(each.learner.buffer) for each in tasks_of(tmp_path, f"agent={agent}")] == [0, 0, 0]
    test_resume.train(tmp_path / "alone", f"agent={agent}")
    for stop in (9, 12):
        test_resume.crash(tmp_path / f"resumed{stop}", stop, f"agent={agent}")
        test_resume.train(tmp_path / f"resumed{stop}", f"agent={agent}")
        assert results(tmp_path / f"resumed{stop}") == results(tmp_path / "alone")
    ((group,),) = group_runs(load_runs([tmp_path / "alone"])[0]).values()
    assert group.label.startswith(agent) and group.label.endswith(f"(told the {label})")


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["packnet", "clonex"])
def test_compiled_updates_equal_eager(agent):
    assert_compiled_equals_eager(f"agent={agent}")


@pytest.mark.slow
def test_they_keep_a_first_task_that_fine_tuning_loses(tmp_path):
    opposite = "schedule.tasks=2", "schedule.episodes_per_task=200", "report=false", "progress=false"
    worst = {
        agent: train(*opposite, f"agent={agent}", f"runs_root={tmp_path}").summary["worst_task_error"]
        for agent in ("finetune", "packnet", "clonex")
    }
    assert worst["finetune"] > 1.5 and max(worst["packnet"], worst["clonex"]) < 0.2


def test_heads_need_the_task_and_one_that_stays(tmp_path):
    with pytest.raises(ConfigError, match="needs agent=oracle"):
        tiny_config("agent=packnet", "agent.sees_task=false")
    with pytest.raises(RunError, match="cannot drift"):
        train(*TINY, "agent=clonex", "schedule=drift", f"run_dir={tmp_path}")
