"""One suite for every encoder, with every kind of context."""

import functools
import runpy
from pathlib import Path

import pytest
import torch
from tensordict import TensorDict, assert_close
from torchrl.envs import ExplorationType, SerialEnv, set_exploration_type

from trl_crl.agents import Agent, EncodedHistory, Policy, Role
from trl_crl.envs import PointReacher
from trl_crl.modules import GRUEncoder, LinearRecurrentEncoder, TransformerEncoder
from trl_crl.replay import EpisodeBuffer, EpisodeStorage
from trl_crl.training import Learner

LSTM = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lstm.py"))["LSTM"]
HORIZON = 9
ENCODERS = {
    "gru": GRUEncoder,
    "linear": LinearRecurrentEncoder,
    "transformer": functools.partial(TransformerEncoder, layers=2),
    "lstm": LSTM,
}
CONTEXTS = {"first": (3, False), "whole": (HORIZON, False), "sliding": (3, True)}
ROLES = (
    Role(("actor", "reward"), ("actor", "reward")),
    Role(("critic",), ("critic",), per_critic=True),
)
encoders = pytest.mark.parametrize("encoder", ENCODERS)
contexts = pytest.mark.parametrize("context", CONTEXTS)


def make_agent(encoder, context, standardise=None):
    torch.manual_seed(0)
    steps, sliding = CONTEXTS[context]
    make = functools.partial(
        ENCODERS.get(encoder, encoder), context=steps, hidden=8, embedding=2, variational=True
    )
    history = functools.partial(EncodedHistory, make_encoder=make, sliding=sliding, standardise=standardise)
    return Agent(2, 2, roles=ROLES, conditioner=history, hidden=[8])


def played(agent, compile=False):
    env = PointReacher(3, horizon=HORIZON, goal_radius=1.0)
    env.set_task(torch.tensor([[1.0, 0], [0, 1], [-1, 0]]))
    policy, actions = Policy(agent, compile=compile), torch.rand(HORIZON, 3, 2, generator=torch.Generator())
    script = iter(actions * 2 - 1)
    return env.episodes(lambda step: policy(step).set("action", next(script)))


def trained_on(agent, episodes):
    return agent.at_steps(episodes, torch.arange(episodes.shape[1]).expand(episodes.shape)).steps


def make_learner(agent, episodes, compile=False):
    buffer = EpisodeBuffer(storage=EpisodeStorage(HORIZON), generator=torch.Generator().manual_seed(0))
    buffer.extend(episodes.select("observation", "action", "next", "mask", strict=False))
    generator = torch.Generator().manual_seed(0)
    return Learner(agent, buffer, generator, batch_size=8, steps_per_sample=2, compile=compile)


@encoders
@contexts
@pytest.mark.parametrize("standardise", [None, 0.1])
def test_steps_in_acting_equal_the_unroll_in_training(encoder, context, standardise):
    agent = make_agent(encoder, context, standardise)
    agent.observe(played(agent))
    episodes = played(agent)
    steps = trained_on(agent, episodes)
    torch.testing.assert_close(steps["embedding"], episodes["embedding"], rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(steps["next", "embedding"][:, :-1], steps["embedding"][:, 1:])


@encoders
@contexts
def test_an_embedding_reads_its_context_and_never_the_future(encoder, context):
    agent, (span, sliding) = make_agent(encoder, context), CONTEXTS[context]
    episodes = played(agent)
    before = trained_on(agent, episodes)
    for changed in range(HORIZON):
        other = episodes.clone()
        other["next", "reward"][0, changed] += 5
        after = trained_on(agent, other)
        read = [
            (step - span <= changed if sliding else changed < span) and changed < step
            for step in range(HORIZON)
        ]
        for key in ("embedding", "critic_embedding"):
            moved = (after[key] != before[key]).flatten(2).any(-1)
            assert moved[0].tolist() == read and not moved[1:].any()


@encoders
@contexts
def test_what_lies_past_an_episodes_end_changes_no_gradient(encoder, context):
    gradients = []
    for padding in (0.0, 50.0):
        agent = make_agent(encoder, context)
        episodes = played(agent).set("mask", torch.arange(HORIZON) < torch.tensor([[1], [2], [6]]))
        learner = make_learner(agent, episodes)
        batches = learner.sample(1)
        windows = batches["sac"]
        past_end = agent.conditioner.times(windows["steps", "step"]) >= windows["length"].unsqueeze(-1)
        assert past_end.any()
        windows["context", "next", "observation"][past_end] = padding
        learner.learn(batches)
        gradients.append(learner.state["first_moment"])
    torch.testing.assert_close(*gradients)
    assert all(
        part.any() for part in learner._weights.split(gradients[0])["encoder"].values() if part.ndim != 3
    )


@pytest.mark.slow
@encoders
@contexts
def test_compiled_equals_eager(encoder, context):
    eager, compiled = make_agent(encoder, context, 0.1), make_agent(encoder, context, 0.1)
    episodes = played(eager)
    assert_close(played(compiled, compile=True), episodes, rtol=1e-3, atol=1e-4)
    learners = make_learner(eager, episodes), make_learner(compiled, episodes, compile=True)
    assert_close(*(learner.update(1) for learner in learners), rtol=1e-3, atol=1e-4)
    expected, found = (learner.state["first_moment"] for learner in learners)
    assert (found - expected).norm() < 1e-4 * expected.norm()


@encoders
def test_a_window_slides_over_a_thousand_steps_in_a_memory_of_fixed_size(encoder):
    agent = make_agent(encoder, "sliding")
    episodes = PointReacher(1, horizon=1000).episodes(Policy(agent))
    late = torch.tensor([[3, 500, 999]])
    torch.testing.assert_close(
        agent.at_steps(episodes, late).steps["embedding"],
        episodes["embedding"][:, late[0]],
        rtol=1e-4,
        atol=1e-4,
    )
    assert episodes["memory"].shape[-1] < 30


class Disagreeing(LSTM):
    def unroll(self, *transitions):
        return super().unroll(*transitions).flip(0)


class Growing(LSTM):
    def step(self, state, *transition):
        return state[0], torch.cat([state[1], state[1]], -1)


@pytest.mark.parametrize(
    ("kind", "message"), [(Disagreeing, "other embeddings"), (Growing, "state's shapes")]
)
def test_an_encoder_that_would_act_otherwise_than_it_trains_is_refused(kind, message):
    with pytest.raises(ValueError, match=f"encoder {kind.__name__} .*{message}"):
        make_agent(kind, "first")


def test_each_copy_has_only_its_own_weights():
    names = {name for name in make_agent("lstm", "first").weights() if name.startswith("encoder")}
    assert {name.split(".")[2] for name in names} == {"0", "1", "2"}
    assert {name.split(".")[3] for name in names} == {"cell", "mlp", "moments"}


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_policy_takes_any_batch_shape_with_noise_of_its_own_for_each_env(recurrent):

    policy = Policy(make_agent("gru", "first") if recurrent else Agent(2, 2))
    env = SerialEnv(2, lambda: PointReacher(2, horizon=4))
    nested, flat = env.rollout(4, policy), PointReacher(4, horizon=4).rollout(4, policy)
    torch.testing.assert_close(nested["action"].flatten(0, 1), flat["action"])
    torch.testing.assert_close(
        policy(TensorDict(flat[0, 0].exclude("memory")))["action"], flat["action"][0, 0]
    )
    with set_exploration_type(ExplorationType.RANDOM):
        assert len(policy(env.reset())["action"].flatten().unique()) == 8
