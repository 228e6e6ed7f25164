"""Each mitigation against plain code for its equation, one transition at a time."""

import copy
import functools

import pytest
import torch
from tensordict import TensorDict
from torch.distributions import Normal, kl_divergence

from tests.helpers import tiny_trainer
from tests.objectives import test_losses
from trl_crl.mitigations import EWC, L2, MAS, ModelReplay
from trl_crl.mitigations.distillation import DRAWS, STRIDE

NETWORKS = ("encoder", "actor", "critic")
SLOTS, RADIUS = torch.arange(4), test_losses.RADIUS
posterior = functools.partial(test_losses.posterior, action_scale=1)


def parameters(agent, *networks):
    return [part for network in networks for part in agent.parameter_groups()[network].values()]


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def output(agent, network, episode, time, embedding=None):
    """The distribution that one of srd's networks gives at one step."""
    belief = posterior(agent.encoder, episode, time)
    if network == "encoder":
        return Normal(belief.mean.flatten(), belief.log_std.flatten().exp())
    observation = episode[time]["observation"] / RADIUS
    embedding = belief.mean.flatten().detach() if embedding is None else embedding
    if network == "actor":
        loc, log_std = agent.actor.mlp(observation, embedding).chunk(2)
        return Normal(loc, log_std.exp())
    inputs = {"observation": observation, "action": episode[time]["action"]}
    inputs["critic_embedding"] = embedding.expand(2, -1)
    return Normal(agent.algorithm.loss_module.q_values(TensorDict(inputs)).flatten(), 1.0)


@pytest.mark.parametrize("kind", [L2, EWC, MAS])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_penalty_is_the_weighted_distance_of_its_network_from_the_anchor(kind, network):
    learner = tiny_trainer("agent=srd").learner
    agent, penalty = learner.agent, kind(learner.agent, 3.0, [network])
    learner.update(2)
    assert penalty(agent, None) == 0, "nothing is held before the first consolidation"
    penalty.consolidate(agent, learner.buffer, SLOTS)
    anchor = flat(parameters(agent, network)).detach()
    learner.update(2)
    moved = flat(parameters(agent, network)) - anchor
    importance = 1 if kind is L2 else penalty.importance
    torch.testing.assert_close(
        penalty(agent, None), 3.0 / 2 * (importance * moved**2).sum(), atol=0, rtol=1e-5
    )
    assert penalty.importance.mean() == pytest.approx(1) and moved.any()


@pytest.mark.parametrize("network", NETWORKS)
def test_mas_measures_the_mean_absolute_gradient_of_the_squared_output(network):
    learner = tiny_trainer("agent=srd").learner
    agent, episodes, times = learner.agent, learner.buffer[:3], [0, 2, 5]
    own = parameters(agent, network)
    squares = [output(agent, network, episodes[i], t).mean.square().sum() for i, t in enumerate(times)]
    expected = sum(flat(torch.autograd.grad(one, own, materialize_grads=True)).abs() for one in squares)
    batch = agent.at_steps(episodes, torch.tensor(times).unsqueeze(-1))
    measured = MAS(agent, 1.0).measure(agent, batch, network, torch.Generator())
    torch.testing.assert_close(measured, expected / expected.mean(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("network", NETWORKS)
def test_ewc_estimates_the_gaussians_fisher_information(network, monkeypatch):
    """For a Gaussian it is Σ (∂μ/σ)² + 2 (∂ log σ)², and this grid of noise has a Gaussian's moments."""
    points = torch.tensor([-(3**0.5), 0, 0, 0, 0, 3**0.5])
    learner = tiny_trainer("agent=srd", "agent.encoder.embedding=1").learner
    agent, own = learner.agent, parameters(learner.agent, network)
    normal = output(agent, network, learner.buffer[0], 2)
    terms = [*(normal.mean / normal.stddev.detach()), *(2**0.5 * normal.stddev.log())]
    exact = sum(
        flat(torch.autograd.grad(term, own, retain_graph=True, materialize_grads=True)).square()
        for term in terms
        if term.requires_grad
    )
    batch = agent.at_steps(learner.buffer[:1].expand(36, -1), torch.full((36, 1), 2))
    monkeypatch.setattr(torch, "randn", lambda *_, **__: torch.cartesian_prod(points, points).unsqueeze(1))
    measured = EWC(agent, 1.0).measure(agent, batch, network, torch.Generator().manual_seed(0))
    torch.testing.assert_close(measured, exact / exact.mean(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("kind", "expected"), [(EWC, 0.81 * 1 + 0.9 * 2 + 6), (MAS, 3)])
def test_importance_accumulates(kind, expected, monkeypatch):
    learner = tiny_trainer("agent=sac").learner
    penalty = kind(learner.agent, 1.0, period=4)
    for value in (1, 2, 6):
        monkeypatch.setattr(
            penalty, "measure", lambda *_, value=value: torch.full_like(penalty.anchor, value)
        )
        penalty.after_round(learner.agent, learner.buffer, SLOTS, False)
    torch.testing.assert_close(penalty.importance, torch.full_like(penalty.anchor, expected))


@pytest.mark.parametrize("network", NETWORKS)
def test_distillation_is_the_divergence_from_what_was_recorded(network):
    settings = (
        "agent=srd",
        "mitigation=distil_policy",
        f"mitigation.distil_policy.networks=[{network}]",
        "mitigation.distil_policy.weight=2",
        "replay.beta=0",
    )
    learner, then = tiny_trainer(*settings).learner, tiny_trainer(*settings).learner.agent
    learner.mitigations["distil_policy"].consolidate(learner.agent, learner.buffer, SLOTS)
    learner.update(8)
    batch = learner.sample(1)[0]

    def on_its_draw(agent, slot, time):
        belief = posterior(agent.encoder, episode := learner.buffer[slot], time)
        noise = learner.mitigations["distil_policy"].draws[(slot * STRIDE + time) % DRAWS]
        embedding = belief.mean.flatten() + belief.log_std.flatten().exp() * noise
        return output(agent, network, episode, time, embedding.detach())

    divergences = [
        kl_divergence(on_its_draw(then, slot, time), on_its_draw(learner.agent, slot, time)) * (slot in SLOTS)
        for slot, times in zip(
            batch["sac", "index"].tolist(), batch["sac", "steps", "step"].tolist(), strict=True
        )
        for time in times
    ]
    expected = 2 * torch.stack(divergences).sum(-1).mean()
    assert expected > 1e-5 and not all(one.any() for one in divergences)
    term = learner.agent.losses(batch, learner.mitigations)[0]["loss_mitigation_distil_policy"]
    torch.testing.assert_close(term, expected, rtol=2e-3, atol=1e-7)


def rehearsal():
    """srd, a batch, and for each of its episodes the embeddings [2, E] that it borrows."""
    learner = tiny_trainer("agent=srd", "replay.beta=0.5").learner
    batch = learner.sample(1)[0]
    lenders = reversed(batch["sac", "index"].tolist())
    borrowed = [
        posterior(learner.agent.encoder, learner.buffer[slot], 3).mean[0].detach() for slot in lenders
    ]
    return learner.agent, learner.agent.condition(batch["sac"], batch["noise"]), borrowed


def predicted(agent, name, observation, action, borrowed):
    own = borrowed[("reward", "transition").index(name)]
    return agent.objectives["dynamics"].heads[name].mlp(observation, action, own).chunk(2)[0].detach()


@pytest.mark.parametrize("imagine", [False, True])
@pytest.mark.parametrize(("network", "term"), [("actor", "loss_actor"), ("critic", "loss_qvalue")])
def test_model_replay_is_sac_on_relabelled_steps(network, term, imagine):
    agent, batch, borrowed = rehearsal()
    steps = batch.steps.detach().clone()
    for row, embeddings in enumerate(borrowed):
        for column in range(steps.shape[1]):
            step = steps[row, column]
            for part in (step, step["next"]):
                part["embedding"][:], part["critic_embedding"][:] = embeddings.flatten(), embeddings.flatten()
            if imagine:
                loc, log_std = agent.actor.mlp(step["observation"], step["embedding"]).detach().chunk(2)
                step["action"][:] = (loc + log_std.exp() * steps["noise"][-1 - row, column]).tanh()
                change = predicted(agent, "transition", step["observation"], step["action"], embeddings)
                step["next", "observation"][:] = step["observation"] + change
            step["next", "reward"][:] = predicted(
                agent, "reward", step["observation"], step["action"], embeddings
            )
    before = copy.deepcopy(batch.steps.detach())
    torch.testing.assert_close(
        ModelReplay(agent, 0.5, [network], imagine)(agent, batch), 0.5 * agent.algorithm(steps)[term]
    )
    assert (batch.steps == before).all(), "other losses read the same batch"


def test_model_replay_teaches_the_encoder_to_recognise_relabelled_histories():
    agent, batch, borrowed = rehearsal()
    misses = []
    for history, embeddings in zip(batch.windows["context"].clone(), borrowed, strict=True):
        for step in history:
            reward = predicted(agent, "reward", step["observation"] / RADIUS, step["action"], embeddings)
            step["next", "reward"][:] = reward * RADIUS
        misses.append((posterior(agent.encoder, history, 3).mean[0] - embeddings).square().sum() / 2)
    torch.testing.assert_close(
        ModelReplay(agent, 1.0, ["encoder"])(agent, batch), torch.stack(misses).mean(), rtol=1e-3, atol=0
    )


@pytest.mark.parametrize("name", ["rd", "srd", "3rl"])
@pytest.mark.parametrize("mitigation", ["distil_policy", "distil_embedding"])
def test_distillation_is_zero_while_the_weights_are_unchanged(name, mitigation):
    learner = tiny_trainer(f"agent={name}", f"mitigation={mitigation}", "replay.beta=0").learner
    learner.mitigations[mitigation].consolidate(learner.agent, learner.buffer, SLOTS)
    batch = learner.sample(1)[0]
    assert batch["sac", "steps", f"{mitigation}_record"].any()
    term = learner.agent.losses(batch, learner.mitigations)[0][f"loss_mitigation_{mitigation}"]
    assert term.abs() < 1e-7
