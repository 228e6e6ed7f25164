import pytest
import torch
from torch.distributions import Normal, kl_divergence

from tests.helpers import tiny_trainer
from trl_crl.evaluation.diagnostics import encode
from trl_crl.evaluation.plasticity import dormant_share, share_asleep
from trl_crl.modules import Encoder


def test_a_unit_is_dormant_beside_its_own_layer():
    loud = torch.tensor([[400.0, 0, 2, 6], [400, 0, 2, 0]])  # Its mean is 101.25, and 2.5% of that is 2.53.
    assert share_asleep([loud, torch.tensor([[0.1, 0.2]]), torch.zeros(3, 2)]) == (2 + 0 + 2) / 8


@pytest.mark.parametrize("agent", ["sac", "3rl", "scout", "retain", "oracle", "packnet"])
def test_units_that_are_switched_off_are_counted(agent):
    trainer = tiny_trainer(f"agent={agent}")
    first, _, second, *_ = trainer.learner.agent.actor.mlp
    for layer, dead in ((first, 3), (second, 5)):
        layer.weight.data.zero_()
        layer.bias.data.copy_(torch.arange(16) - dead + 0.5)
    rollout = trainer.collector.env.episodes(trainer.collector.policy)
    assert dormant_share(trainer.learner.agent, rollout) == (3 + 5) / 32


@pytest.mark.parametrize("encoder", ["gru", "linear"])
def test_dead_units_and_the_posteriors_kl_are_measured(encoder):
    trainer = tiny_trainer("agent=srd", f"encoder={encoder}")
    agent = trainer.learner.agent
    for part in (part for part in agent.encoder.modules() if isinstance(part, Encoder)):
        for layer, bias in ((part.mlp, torch.arange(8) - 2.5), (part.moments, torch.tensor([1, 2, 0, -1]))):
            layer.weight.data.zero_()
            layer.bias.data.copy_(bias)
    posterior = Normal(torch.tensor([1.0, 2]), torch.tensor([0.0, -1]).exp())
    expected = 2 * kl_divergence(posterior, Normal(0, 1)).sum().item()
    with torch.no_grad():
        found = encode(agent, trainer.collector.env.episodes(trainer.collector.policy))
    assert found[1:] == (3 / 8, pytest.approx(expected))


@pytest.mark.parametrize(("leak", "alike"), [(0, True), (0.1, False)])
def test_only_plain_units_that_are_dead_give_every_episode_one_embedding(leak, alike):
    trainer = tiny_trainer("agent=3rl", f"agent.encoder.leak={leak}")
    agent = trainer.learner.agent
    agent.encoder.mlp.bias.data.fill_(-10)
    episodes = trainer.learner.buffer.storage[:]
    assert encode(agent, episodes)[1:] == (1, None)
    assert bool((agent.embed(episodes) == agent.embed(episodes)[0]).all()) == alike
