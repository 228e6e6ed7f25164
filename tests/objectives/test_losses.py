"""Each agent's losses against plain code that takes one transition at a time."""

import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.func import functional_call

from tests.helpers import WITHOUT_ERAS, tiny_trainer

# For each agent: the encoders of the actor, of each critic, and of each dynamics head.
WIRING = {
    "3rl": ([2], ([0], [1]), {}),
    "rd": ([0], ([0], [0]), {"reward": [0], "transition": [0]}),
    "srd": ([0, 1], ([0, 1], [0, 1]), {"reward": [0], "transition": [1]}),
}
WIRING |= {"usrd": WIRING["srd"], "hybrid": WIRING["rd"], "scout": ([0], ([0], [0]), {"reward": [0]})}
RADIUS, ACTION_SCALE, GAMMA, ALPHA = 10, 0.5, 0.7, 0.3


def prepared(name):
    trainer = tiny_trainer(
        f"agent={name}",
        "agent.standardise=null",
        "sac.target_entropy=null",
        f"scaling.action={ACTION_SCALE}",
        f"sac.gamma={GAMMA}",
        f"sac.alpha_init={ALPHA}",
    )
    trainer.learner.state["targets"].mul_(0.8)  # So that a mix-up with the online weights shows.
    return trainer.learner.agent, trainer.learner.buffer, trainer.learner.sample(1)[0]


def posterior(encoder, episode, steps, action_scale=ACTION_SCALE):
    state = torch.zeros(1, encoder.copies, encoder.hidden)
    for step in episode[: min(steps, encoder.context)].unsqueeze(1):
        following = step["next"]
        scaled = step["observation"] / RADIUS, step["action"] / action_scale
        state = encoder.step(state, *scaled, following["reward"] / RADIUS, following["observation"] / RADIUS)
    return encoder.read(state[0].unsqueeze(0))


def reference_terms(name, agent, episode, time, noise):
    step = episode[time]
    now, later, reward = (
        step[key] / RADIUS for key in ("observation", ("next", "observation"), ("next", "reward"))
    )
    of_actor, of_critics, of_heads = WIRING.get(name, ([], ([], []), {}))

    def embedding(copies, steps, encoder=agent.encoder):
        if name in WIRING:
            return (
                posterior(encoder, episode, steps).sample(noise.get("embedding", None))[0, copies].flatten()
            )
        return step["task"] / RADIUS if name == "oracle" else torch.zeros(0)

    def act(observation, steps, unit):
        loc, log_std = agent.actor.mlp(observation, embedding(of_actor, steps)).chunk(2)
        loc, log_std = loc * ACTION_SCALE, log_std + math.log(ACTION_SCALE)
        raw = loc + log_std.exp() * unit
        return raw.tanh(), (Normal(loc, log_std.exp()).log_prob(raw) + 2 * raw.cosh().log()).sum()

    def values(group, observation, action, steps, encoder=agent.encoder):
        stacked = {
            key.removeprefix(f"{group}.mlp."): w
            for key, w in agent.weights().items()
            if key.startswith(group)
        }
        return torch.cat(
            [
                functional_call(
                    agent.algorithm.loss_module.qvalue_network.mlp,
                    {key: weight[twin] for key, weight in stacked.items()},
                    (observation, action / ACTION_SCALE, embedding(of_critics[twin], steps, encoder)),
                )
                for twin in range(2)
            ]
        )

    next_action, next_log_prob = act(later, time + 1, noise["next_action"])
    lagging = agent.conditioner.target_encoder if name in ("3rl", "hybrid") else agent.encoder
    target = reward + GAMMA * (
        values("target_critic", later, next_action, time + 1, lagging).min() - ALPHA * next_log_prob
    )
    action, log_prob = act(now, time, noise["action"])
    terms = {
        "loss_qvalue": (values("critic", now, step["action"], time) - target).square().sum(),
        "loss_actor": ALPHA * log_prob - values("critic", now, action, time).min(),
        "loss_alpha": -agent.algorithm.loss_module.log_alpha * (log_prob - 2),
    }
    for head, copies in of_heads.items():
        shortest = 2 if name == "scout" else 0
        prefix = shortest + int(noise["prefix"] * (agent.context - shortest + 1))
        mean, spread = (
            agent.objectives["dynamics"]
            .heads[head]
            .mlp(now, step["action"] / ACTION_SCALE, embedding(copies, prefix))
            .chunk(2)
        )
        truth = reward if head == "reward" else later - now
        terms[f"loss_{head}"] = -Normal(mean, spread.exp() + 0.01).log_prob(truth).sum()
        if name == "scout":
            continue
        belief = posterior(agent.encoder, episode, prefix)
        divergence = kl_divergence(Normal(belief.mean, belief.log_std.exp()), Normal(0, 1)).sum()
        terms["loss_kl"] = agent.objectives["dynamics"].kl_weight * divergence
    return terms


@pytest.mark.parametrize("name", WITHOUT_ERAS)
def test_losses_equal_a_plain_reference(name):
    agent, buffer, batch = prepared(name)
    expected = [
        reference_terms(name, agent, buffer[int(window["index"])], int(time), noise)
        for window, noises in zip(batch["sac"], batch["noise"], strict=True)
        for time, noise in zip(window["steps", "step"], noises, strict=True)
    ]
    terms, _ = agent.losses(batch)
    assert {key for key in terms.to_dict() if key.startswith("loss_")} == set(expected[0])
    for key in expected[0]:
        torch.testing.assert_close(
            terms[key], torch.stack([one[key] for one in expected]).mean(), rtol=1e-4, atol=1e-6
        )


SAC_REACH = {"loss_actor": {"actor"}, "loss_qvalue": {"critic"}, "loss_alpha": {"alpha"}}
SEPARATE = {
    **SAC_REACH,
    "loss_reward": {"reward head", "encoder 0"},
    "loss_transition": {"transition head", "encoder 1"},
    "loss_kl": {"encoder 0", "encoder 1"},
}
REACH = {
    "sac": SAC_REACH,
    "oracle": SAC_REACH,
    "3rl": {
        **SAC_REACH,
        "loss_actor": {"actor", "encoder 2"},
        "loss_qvalue": {"critic", "encoder 0", "encoder 1"},
    },
    "rd": {**SEPARATE, "loss_transition": {"transition head", "encoder 0"}, "loss_kl": {"encoder 0"}},
    "srd": SEPARATE,
    "usrd": SEPARATE,
    "scout": {**SAC_REACH, "loss_reward": {"reward head", "encoder 0"}},
}
REACH["hybrid"] = {**REACH["rd"], "loss_qvalue": {"critic", "encoder 0"}}


@pytest.mark.parametrize("name", WITHOUT_ERAS)
def test_which_loss_reaches_which_parameters(name):
    agent, _, batch = prepared(name)
    terms, _ = agent.losses(batch)
    for term, expected in REACH[name].items():
        reached = set()
        for group, parameters in agent.parameter_groups().items():
            for key, parameter in parameters.items():
                (gradient,) = torch.autograd.grad(
                    terms[term], parameter, retain_graph=True, materialize_grads=True
                )
                if group == "encoder":
                    reached |= {f"encoder {copy}" for copy, own in enumerate(gradient) if own.any()}
                elif gradient.any():
                    reached.add(f"{key.split('.')[1]} head" if group == "dynamics" else group)
        assert reached == expected, term


def test_the_twin_critics_start_apart():
    weight = prepared("sac")[0].weights()["critic.mlp.0.weight"]
    assert not torch.allclose(*weight)
