import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.envs import ExplorationType, TransformedEnv, set_exploration_type

from tests.helpers import AGENTS, RECURRENT, tiny_trainer
from trl_crl.agents import Openings, Policy, Role
from trl_crl.envs import PointReacher


def training_embeddings(agent, episodes):
    posteriors = agent.conditioner.posteriors(episodes)
    return agent.wiring.route(posteriors.after(episodes["step_count"].squeeze(-1)).mean, "actor")


@pytest.mark.parametrize("name", RECURRENT)
def test_embeddings_while_acting_equal_those_in_training(name):
    trainer = tiny_trainer(f"agent={name}", "scaling.action=0.5")
    policy, openings = Policy(trainer.learner.agent), Openings(share=1, max_steps=2)
    openings.begin(3, 2, torch.Generator())
    rollout = trainer.collector.env.rollout(6, lambda step: openings(policy(step)))
    torch.testing.assert_close(rollout["embedding"], training_embeddings(trainer.learner.agent, rollout))
    assert (rollout["embedding"][:, 0] != rollout["embedding"][:, 3]).all()


@pytest.mark.parametrize("name", RECURRENT)
def test_a_reset_clears_that_envs_memory_alone(name):
    trainer = tiny_trainer(f"agent={name}")
    policy = Policy(trainer.learner.agent)
    env = TransformedEnv(trainer.collector.env, policy.make_tensordict_primer())
    whole = env.rollout(3, policy)
    current = env.step_mdp(env.rollout(2, policy)[:, -1])
    current = policy(env.reset(current.set("_reset", torch.arange(3)[:, None] == 0)))
    torch.testing.assert_close(current["embedding"][0], whole["embedding"][0, 0])
    torch.testing.assert_close(current["embedding"][1:], whole["embedding"][1:, 2])


def test_without_a_primer_memory_is_kept_or_its_loss_is_an_error():
    trainer = tiny_trainer("agent=rd")
    env, policy = trainer.collector.env, Policy(trainer.learner.agent)
    for episodes in env.rollout(12, policy, break_when_any_done=False).split(6, 1):
        torch.testing.assert_close(
            episodes["embedding"], training_embeddings(trainer.learner.agent, episodes)
        )
    with pytest.raises(KeyError, match="make_tensordict_primer"):
        policy(env.rollout(2, policy)[:, -1].exclude("memory"))


def test_the_policy_runs_under_torchrls_collector():
    agent = tiny_trainer("agent=3rl").learner.agent
    policy = Policy(agent)
    env = TransformedEnv(PointReacher(2, horizon=5), policy.make_tensordict_primer())
    (batch,) = Collector(env, policy, frames_per_batch=20, total_frames=20)
    for episodes in batch.split(5, 1):
        torch.testing.assert_close(episodes["embedding"], training_embeddings(agent, episodes))


@pytest.mark.parametrize("name", AGENTS)
def test_only_the_oracle_reads_the_task(name):
    trainer = tiny_trainer(f"agent={name}")
    env = PointReacher(2, reveal_task=True)
    env.set_task(torch.tensor([[10.0, 0], [-10, 0]]))
    first, second = Policy(trainer.learner.agent)(env.reset())["action"]
    assert (not torch.allclose(first, second)) == (name == "oracle")
    assert (
        ("task" in trainer.learner.buffer[0])
        == ("task" in trainer.collector.env.reset())
        == (name == "oracle")
    )


@pytest.mark.parametrize("name", ["sac", "rd"])
def test_the_policy_samples_only_when_exploring(name):
    trainer = tiny_trainer(f"agent={name}")

    def actions():
        return trainer.collector.env.rollout(3, trainer.collector.policy)["action"]

    assert torch.equal(actions(), actions())
    with set_exploration_type(ExplorationType.RANDOM):
        assert (actions() != actions()).all()


def test_openings_hold_one_small_action_at_the_start_of_some_episodes():
    openings = Openings(share=0.25, max_steps=3, amplitude=0.2)
    openings.begin(4000, 2, torch.Generator().manual_seed(0))
    steps = [
        TensorDict({"action": torch.ones(4000, 2), "step_count": torch.full((4000, 1), t)}, [4000])
        for t in range(5)
    ]
    actions = torch.stack([openings(step)["action"] for step in steps], 1)
    replaced = actions[..., 0] != 1
    assert replaced.float().mean(0).tolist() == pytest.approx([3 / 12, 2 / 12, 1 / 12, 0, 0], abs=0.02)
    assert (actions == actions[:, :1])[replaced].all()
    assert (actions[replaced].min(), actions[replaced].max()) == pytest.approx((-0.2, 0.2), abs=0.01)


def test_a_loss_cannot_train_an_encoder_that_it_does_not_read():
    with pytest.raises(ValueError, match="trained_by must be some of feeds"):
        Role(feeds=("actor",), trained_by=("critic",))
