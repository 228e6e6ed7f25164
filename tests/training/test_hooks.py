"""Methods as users would write them."""

import copy
import functools
import io
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensordict import assert_close
from torch import nn

from trl_crl.agents import Agent, EncodedHistory, Hooks, Role
from trl_crl.compiler import gradient_hooks
from trl_crl.envs import PointReacher
from trl_crl.errors import RunError
from trl_crl.mitigations import EWC, Mitigation
from trl_crl.modules import GRUEncoder
from trl_crl.randomness import seeded
from trl_crl.replay import EpisodeBuffer, EpisodeStorage
from trl_crl.training import Adam, Learner

both_ways = pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.slow)])


def make_learner(kind=None, compile=False, **agent_parts):
    torch.manual_seed(0)
    agent, generator = Agent(2, 2, hidden=[8], **agent_parts), torch.Generator().manual_seed(0)
    buffer = EpisodeBuffer(storage=EpisodeStorage(4), generator=generator)
    buffer.extend(PointReacher(6, horizon=4, goal_radius=1.0).episodes())
    own = {"mine": kind(agent)} if kind else {}
    return Learner(
        agent, buffer, generator, batch_size=8, steps_per_sample=2, lr=0.02, compile=compile, mitigations=own
    )


def end_round(learner):
    for part in learner.parts.values():
        part.after_round(learner.agent, learner.buffer, torch.arange(2), False)


def resumed(learner, *arguments, **options):
    file = io.BytesIO()
    torch.save(learner.state_dict(), file)
    other = make_learner(*arguments, **options)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return other


def first_layer(agent):
    return agent.actor.mlp[0].weight


class RewardHead(Mitigation):
    def __init__(self, agent):
        super().__init__(agent)
        self.head, self.agent = nn.Linear(2, 1), agent

    def loss(self, agent, batch):
        return (self.head(batch.steps["observation"]) - batch.steps["next", "reward"]).square().mean()


class RewardObjective(Hooks):
    def __init__(self, layout):
        super().__init__()
        self.head = nn.Linear(layout.observations, 1)

    loss = RewardHead.loss


@both_ways
@pytest.mark.parametrize("role", ["mitigation", "objective"])
def test_a_parts_own_layer_is_trained_and_saved(role, compile):
    parts = {"kind": RewardHead} if role == "mitigation" else {"objectives": {"mine": RewardObjective}}
    learner = make_learner(**parts, compile=compile)
    losses = learner.update(60)["loss_mitigation_mine" if role == "mitigation" else "loss_mine"]
    assert losses[-10:].mean() < 0.3 * losses[:10].mean()
    assert_close(resumed(learner, **parts, compile=compile).update(2), learner.update(2))


class Rebinding(Mitigation):
    def __init__(self, agent):
        super().__init__(agent)
        self.register_buffer("anchor", torch.zeros_like(first_layer(agent)))

    def after_round(self, agent, buffer, slots, task_ends):
        self.anchor = first_layer(agent).detach().clone()

    def loss(self, agent, batch):
        return (first_layer(agent) - self.anchor).square().sum()


class Lazy(Mitigation):
    """Plain attributes: a list of tensors that grows, and a number."""

    def __init__(self, agent):
        super().__init__(agent)
        self.anchors, self.strength, self.rounds = [], 0.0, np.int64(0)

    def after_round(self, agent, buffer, slots, task_ends):
        self.anchors = [first_layer(agent).detach().clone()]
        self.strength, self.rounds = 1.0, self.rounds + 1

    def loss(self, agent, batch):
        distances = [(first_layer(agent) - anchor).square().sum() for anchor in self.anchors]
        return self.strength * sum(distances, torch.zeros(()))


@both_ways
@pytest.mark.parametrize("kind", [Rebinding, Lazy])
def test_state_that_a_hook_replaces_reaches_the_update_and_the_checkpoint(kind, compile):
    learner = make_learner(kind, compile)
    for _ in range(2):
        learner.update(3)
        end_round(learner)
        at_anchor, moved = learner.update(2)["loss_mitigation_mine"]
        assert at_anchor == 0 and moved > 0
    other = resumed(learner, kind, compile)
    assert_close(other.update(2), learner.update(2), rtol=0, atol=0)
    assert kind is Rebinding or other.mitigations["mine"].rounds == 2


class Counting(Mitigation):
    rounds = 0

    def after_round(self, agent, buffer, slots, task_ends):
        self.rounds += 1
        first_layer(agent).data = torch.zeros_like(first_layer(agent))


@both_ways
def test_a_part_with_no_loss_can_reset_weights_which_then_go_on_learning(compile):
    learner = make_learner(Counting, compile)
    learner.update(1)
    built = learner._step
    end_round(learner)
    assert not first_layer(learner.agent).any()
    assert "loss_mitigation_mine" not in learner.update(2)
    assert first_layer(learner.agent).any()
    assert learner._step is built, "the update does not read the counter"


class MaskedStep(Mitigation):
    def __init__(self, agent):
        super().__init__(agent)
        self.register_buffer("free", torch.ones_like(first_layer(agent)))

    def after_round(self, agent, buffer, slots, task_ends):
        self.free[:, 0] = 0

    def change_step(self, agent, steps):
        steps["actor"]["mlp.0.weight"] = steps["actor"]["mlp.0.weight"] * self.free


class MaskedGradient(Mitigation):
    def after_round(self, agent, buffer, slots, task_ends):
        mask = torch.tensor([0.0, 1.0])
        first_layer(agent).register_hook(lambda gradient: gradient * mask)


class Freezing(Mitigation):
    def after_round(self, agent, buffer, slots, task_ends):
        first_layer(agent).requires_grad_(False)


@both_ways
@pytest.mark.parametrize("kind", [MaskedStep, MaskedGradient, Freezing])
def test_masked_weights_stay_exactly_where_they_were_despite_momentum(kind, compile):
    learner = make_learner(kind, compile)
    learner.update(3)
    end_round(learner)
    before = copy.deepcopy(learner.agent.weights())
    learner.update(3)
    moved = learner.agent.weights()["actor.mlp.0.weight"] != before["actor.mlp.0.weight"]
    assert moved.any(0).tolist() == [False, kind is not Freezing]
    assert (learner.agent.weights()["actor.mlp.0.bias"] != before["actor.mlp.0.bias"]).any()


class Refused(Mitigation):
    def __init__(self, agent, how):
        super().__init__(agent)
        self.how, self.rng, self.calls = how, np.random.default_rng(0), 0
        self.register_buffer("average", torch.zeros(()))

    def after_round(self, agent, buffer, slots, task_ends):
        if self.how == "new layer":
            self.head = nn.Linear(1, 1)

    def loss(self, agent, batch):
        term = first_layer(agent).square().mean()
        if self.how == "average":
            self.average = 0.9 * self.average + 0.1 * term.detach()
        self.calls += self.how == "count"
        return term * {"numpy": np.random.rand(), "generator": self.rng.random()}.get(self.how, 1)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("numpy", "mitigation.mine draws random numbers from outside torch"),
        ("generator", "mitigation.mine draws random numbers from outside torch"),
        ("average", "mitigation.mine.average is given a new value within the update"),
        ("count", "mitigation.mine.calls is given a new value within the update"),
        ("new layer", "mitigation.mine.head.weight was made after training began"),
    ],
)
def test_what_compiling_would_freeze_is_refused_either_way(how, message, compile):
    learner = make_learner(functools.partial(Refused, how=how), compile)
    end_round(learner)
    with pytest.raises(RunError, match=message):
        learner.update(1)


class Dropping(GRUEncoder):
    def make_layers(self):
        super().make_layers()
        self.dropout = nn.Dropout(0.5)
        self.register_buffer("episodes", torch.zeros(()))

    def features(self, *transition):
        return self.dropout(super().features(*transition))

    def before_storing(self, episodes):
        self.episodes += len(episodes)


DROPPING = {
    "roles": [Role(("actor", "critic"), ("critic",))],
    "conditioner": functools.partial(
        EncodedHistory, make_encoder=functools.partial(Dropping, hidden=4, context=2)
    ),
}


@both_ways
def test_dropout_acts_in_updates_alone_and_follows_the_seed(compile):
    def losses(seed, compile):
        learner = make_learner(compile=compile, **DROPPING)
        with seeded(seed):
            return learner.update(2)["loss_qvalue"]

    torch.testing.assert_close(losses(1, compile), losses(1, False))
    assert not losses(1, compile).allclose(losses(2, compile))
    learner = make_learner(compile=compile, **DROPPING)
    learner.update(1)
    assert learner.agent.embed(learner.buffer[:]).equal(learner.agent.embed(learner.buffer[:]))


def test_an_encoder_has_hooks_and_its_buffers_are_saved():
    learner = make_learner(**DROPPING)
    learner.agent.observe(learner.buffer[:])
    assert resumed(learner, **DROPPING).agent.encoder.episodes == 6


class Remasking(Mitigation):
    """As PackNet, it replaces its mask at each task."""

    def after_round(self, agent, buffer, slots, task_ends):
        weight = first_layer(agent)
        mask = torch.tensor([0.0, 0.0] if gradient_hooks(weight) else [0.0, 1.0])
        weight.register_hook(lambda gradient: gradient * mask)


@both_ways
def test_a_later_mask_holds_too(compile):
    learner = make_learner(Remasking, compile)
    for _ in range(2):
        end_round(learner)
        before = first_layer(learner.agent).clone()
        learner.update(2)
    assert first_layer(learner.agent).equal(before)


class Collections(Mitigation):
    def __init__(self, agent):
        super().__init__(agent)
        self.recent, self.record = deque([torch.zeros(())], 2), SimpleNamespace(scale=torch.zeros(()))
        self.episodes, self.rng = [], np.random.default_rng(0)
        self.teachers = [copy.deepcopy(agent.actor)]
        self.own = torch.optim.Adam(self.teachers[0].parameters())

    def after_round(self, agent, buffer, slots, task_ends):
        self.recent.append(torch.tensor(self.rng.random()).float())
        self.record.scale = self.record.scale + 1
        self.episodes.append(buffer[slots])
        self.teachers[0].mlp(torch.ones(2)).sum().backward()
        self.own.step()
        self.own.zero_grad()
        self.register_buffer("late", torch.ones(len(self.episodes)))

    def loss(self, agent, batch):
        return {
            "recent": self.recent[-1],
            "scale": self.record.scale,
            "loss": self.teachers[0].mlp[0].bias.sum(),
        }


@both_ways
def test_state_within_collections_and_records_is_followed_and_saved(compile):
    learner, draws = make_learner(Collections, compile), np.random.default_rng(0).random(3)
    for round in range(2):
        end_round(learner)
        terms = learner.update(1)
        assert (terms["recent"].item(), terms["scale"].item()) == pytest.approx((draws[round], round + 1))
    other = resumed(learner, Collections, compile)
    for each in (learner, other):
        end_round(each)
    assert_close(other.update(1), learner.update(1), rtol=0, atol=0)
    assert_close(*(torch.cat(each.mitigations["mine"].episodes) for each in (learner, other)))


class LateTeacher(Mitigation):
    def after_round(self, agent, buffer, slots, task_ends):
        self.teacher = copy.deepcopy(agent.actor).requires_grad_(False)


def test_what_cannot_be_saved_is_told_at_once_and_stops_a_resume(caplog):
    learner = make_learner(LateTeacher)
    end_round(learner)
    with pytest.raises(
        RunError, match=r"mitigation\.mine\.teacher holds a GaussianActor .* cannot be resumed"
    ):
        resumed(learner, LateTeacher)
    assert "cannot be resumed" in caplog.text


class Averaging(Mitigation):
    def __init__(self, agent):
        super().__init__(agent)
        self.teacher = copy.deepcopy(agent).requires_grad_(False)

    def loss(self, agent, batch):
        assert self.training and not self.teacher.training
        first_layer(self.teacher).lerp_(first_layer(agent).detach(), 0.5)
        return (first_layer(agent) - first_layer(self.teacher)).square().sum()


def test_a_teacher_that_the_update_moves_resumes_exactly():
    learner = make_learner(Averaging)
    learner.update(3)
    assert_close(resumed(learner, Averaging).update(2), learner.update(2), rtol=0, atol=0)


class WarmingUp(Adam):
    steps = 0

    def step(self, *arguments):
        self.steps += 1
        return super().step(*arguments)


def test_an_optimiser_that_counts_in_python_is_refused():
    built = make_learner()
    learner = Learner(built.agent, built.buffer, built.generator, optimiser=WarmingUp(), compile=False)
    with pytest.raises(RunError, match=r"optimiser\.steps is given a new value"):
        learner.update(1)


class LearnedStart(GRUEncoder):
    def make_layers(self):
        super().make_layers()
        self.start = nn.Parameter(torch.zeros(self.copies, self.hidden))

    def initial_state(self, count):
        return self.start.expand(count, -1, -1)


def test_what_a_subclass_of_the_gru_overrides_is_trained():
    history = functools.partial(EncodedHistory, make_encoder=functools.partial(LearnedStart, context=2))
    learner = make_learner(**DROPPING | {"conditioner": history})
    learner.update(2)
    assert learner.agent.encoder.start.all()


def test_importance_is_measured_around_frozen_weights():
    learner = make_learner(functools.partial(EWC, weight=1.0, networks=["actor"], period=1))
    first_layer(learner.agent).requires_grad_(False)
    end_round(learner)
    importance = learner.mitigations["mine"].importance
    assert not importance[:16].any() and importance[16:].any()
