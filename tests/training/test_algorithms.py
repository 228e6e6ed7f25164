"""Discrete SAC, any number of critics and the optimiser, each against plain code."""

import functools
import math

import pytest
import torch
from scipy.stats import chisquare
from tensordict import TensorDict
from torch.func import functional_call
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.objectives import DDPGLoss

from examples.td3 import NoisyActor
from trl_crl.agents import Agent, Policy, Role
from trl_crl.algorithms import SAC, Algorithm
from trl_crl.objectives import ConditionedLoss
from trl_crl.replay import EpisodeBuffer, EpisodeStorage
from trl_crl.training import Adam, Learner

GAMMA, ALPHA = 0.8, 0.3


def make_learner(discrete=False, critics=2, roles=(), **options):
    torch.manual_seed(0)
    sac = functools.partial(SAC, gamma=GAMMA, alpha_init=ALPHA)
    agent = Agent(2, 3, roles=roles, algorithm=sac, hidden=[8], discrete=discrete, critics=critics)
    action = torch.eye(3)[torch.randint(3, (5, 4))] if discrete else torch.rand(5, 4, 3)
    ends = torch.arange(4).expand(5, 4).unsqueeze(-1) == 3
    following = {"observation": torch.randn(5, 4, 2), "reward": torch.randn(5, 4, 1), "terminated": ends}
    buffer = EpisodeBuffer(storage=EpisodeStorage(4), generator=torch.Generator())
    buffer.extend(
        TensorDict({"observation": torch.randn(5, 4, 2), "action": action, "next": following}, [5, 4])
    )
    learner = Learner(
        agent, buffer, torch.Generator(), batch_size=16, steps_per_sample=2, compile=False, **options
    )
    learner.state["targets"].mul_(0.8)
    return learner


def values(agent, group, *inputs):
    stacked = {
        key.removeprefix(f"{group}.mlp."): part
        for key, part in agent.weights().items()
        if key.startswith(group)
    }
    mlp = agent.algorithm.loss_module.qvalue_network.mlp
    each = [{key: part[twin] for key, part in stacked.items()} for twin in range(agent.layout.critics)]
    return torch.stack([functional_call(mlp, weights, inputs) for weights in each])


@pytest.mark.parametrize("critics", [1, 2, 5])
def test_discrete_sac_equals_its_equations(critics):
    learner = make_learner(True, critics)
    agent, batch = learner.agent, learner.sample(1)[0]
    steps = batch["sac", "steps"]
    now, later = steps["observation"], steps["next", "observation"]

    def soft_value(group, observation):
        chances = agent.actor.mlp(observation).softmax(-1)
        return (chances * (values(agent, group, observation).min(0).values - ALPHA * chances.log())).sum(-1)

    target = steps["next", "reward"][..., 0] + GAMMA * ~steps["next", "terminated"][..., 0] * soft_value(
        "target_critic", later
    )
    chosen = (values(agent, "critic", now) * steps["action"]).sum(-1)
    entropy = torch.distributions.Categorical(logits=agent.actor.mlp(now)).entropy().mean()
    expected = {
        "loss_qvalue": (chosen - target).square().sum(0).mean(),
        "loss_actor": -soft_value("critic", now).mean(),
        "loss_alpha": math.log(ALPHA) * (entropy - 0.5 * math.log(3)),
    }
    torch.testing.assert_close(agent.losses(batch)[0].select(*expected).to_dict(), expected)
    torch.testing.assert_close(agent.algorithm.loss_module.q_values(steps)[..., 0], chosen)


@pytest.mark.parametrize("critics", [1, 3, 10])
def test_sac_takes_the_lowest_of_any_number_of_critics(critics):
    learner = make_learner(critics=critics)
    agent, batch = learner.agent, learner.sample(1)[0]
    observation = batch["sac", "steps", "observation"]
    action = agent.actor.act(batch["noise", "action"], observation)
    terms = agent.losses(batch)[0]
    lowest = values(agent, "critic", observation, action).min(0).values.mean()
    torch.testing.assert_close(terms["loss_actor"], -ALPHA * terms["entropy"] - lowest)
    assert len(agent.weights()["critic.mlp.0.weight"].unique(dim=0)) == critics


@pytest.mark.parametrize("discrete", [False, True])
def test_each_of_three_critics_trains_its_own_encoder_and_the_actor_none_of_them(discrete):
    roles = Role(("actor",), ("actor",)), Role(("critic",), ("critic",), per_critic=True)
    learner = make_learner(discrete, 3, roles)
    terms = learner.agent.losses(learner.sample(1)[0])[0]
    for term, reached in (
        ("loss_qvalue", [True, True, True, False]),
        ("loss_actor", [False, False, False, True]),
    ):
        (gradient,) = torch.autograd.grad(terms[term], learner.agent.encoder.mlp.weight, retain_graph=True)
        assert gradient.flatten(1).any(1).tolist() == reached


def test_discrete_actions_follow_the_actors_chances_or_else_its_favourite():
    agent = make_learner(True).agent
    agent.actor.mlp[-1].bias.data += torch.tensor([1.0, 0, -1.5])
    step = TensorDict({"observation": torch.zeros(20_000, 2)}, [20_000])
    chances = agent.actor.mlp(torch.zeros(2)).detach().double().softmax(-1)
    assert Policy(agent)(step)["action"].unique(dim=0).tolist() == [[1, 0, 0]]
    with set_exploration_type(ExplorationType.RANDOM):
        assert chisquare(Policy(agent)(step)["action"].sum(0).double(), 20_000 * chances).pvalue > 0.001


def test_clipping_and_decay_equal_torchs_for_each_network():
    optimiser = Adam(max_norm=0.05, betas=(0.5, 0.9), epsilon=0.01, weight_decay=0.3)
    learner, plain = make_learner(optimiser=optimiser, lr=0.01, tau=1e-30), make_learner().agent
    groups = [list(group.values()) for group in plain.parameter_groups().values() if group]
    theirs = torch.optim.AdamW([{"params": group} for group in groups], 0.01, (0.5, 0.9), 0.01, 0.3)
    batches = learner.sample(4)
    learner.learn(batches)
    for batch in batches:
        theirs.zero_grad()
        sum(term for key, term in plain.losses(batch)[0].items() if key.startswith("loss_")).backward()
        assert all([torch.nn.utils.clip_grad_norm_(group, 0.05) > 0.05 for group in groups])  # noqa: C419
        theirs.step()
    torch.testing.assert_close(learner.agent.weights(), plain.weights(), rtol=1e-4, atol=1e-6)


class DDPG(Algorithm):
    def __init__(self, layout):
        actor = NoisyActor(layout, 0.1)
        loss = type("Loss", (ConditionedLoss, DDPGLoss), {})(
            actor, layout.make_critics()[0], delay_actor=True
        )
        loss.make_value_estimator(gamma=GAMMA)
        super().__init__(layout, actor, loss)


def test_the_targets_of_another_torchrl_loss_are_found_and_moved():
    built = make_learner()
    agent = Agent(2, 3, algorithm=DDPG, critics=1, hidden=[8])
    before = {name: weights.clone() for name, weights in agent.weights().items()}
    Learner(agent, built.buffer, built.generator, lr=0.1, tau=0.25, compile=False).update(1)
    after = agent.weights()
    for name in ("actor.mlp.0.weight", "critic.mlp.0.weight"):
        assert not after[name].equal(before[name])
        torch.testing.assert_close(after[f"target_{name}"], before[name].lerp(after[name], 0.25))
