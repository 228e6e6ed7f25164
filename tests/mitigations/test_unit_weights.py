import pytest
import torch

from tests.helpers import tiny_trainer


@pytest.mark.parametrize("settings", [["agent=sac", "network.critics=1"], ["agent=3rl"], ["agent=retain"]])
def test_only_the_hidden_layers_that_train_end_at_length_one(settings):
    shape = "network.hidden=[6,6,6,6]", "network.layer_norm=true"
    learner = tiny_trainer("mitigation=unit_weights", *shape, *settings).learner
    groups = learner.agent.parameter_groups()
    frozen = groups["actor"]["mlp.3.weight"].requires_grad_(False)
    before = frozen.clone()
    learner.update(3)
    assert frozen.equal(before)
    for network in ("actor", "critic"):
        lengths = {layer: groups[network][f"mlp.{layer}.weight"].norm(dim=-1) for layer in (0, 6, 9, 12)}
        assert (lengths.pop(12) - 1).abs().min() > 0.01
        for length in lengths.values():
            torch.testing.assert_close(length, torch.ones_like(length))
