import pytest
import torch

from tests.helpers import tiny_trainer
from trl_crl.evaluation.plasticity import dormant_share, share_asleep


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
