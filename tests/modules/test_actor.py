import math

import pytest
import torch
from tensordict import TensorDict
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from trl_crl.modules import SquashedGaussian, make_actor


def test_log_probability_equals_torchs():
    loc, log_std, noise = 0.7 * torch.randn(3, 50, 2, dtype=torch.float64)
    ours = SquashedGaussian(loc, log_std, noise)
    theirs = TransformedDistribution(Normal(loc, log_std.exp()), TanhTransform())
    for action in (ours.rsample(), 2 * torch.rand_like(loc) - 1):
        torch.testing.assert_close(ours.log_prob(action), theirs.log_prob(action).sum(-1))


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("mean", [-64.0, 16.0, 512.0])
def test_log_probability_where_tanh_saturates(mean, bf16):
    actor = make_actor(["observation"], 1, 1)
    last = actor.module[0].mlp[-1]
    last.weight.data.zero_()
    last.bias.data = torch.tensor([mean, 0.0])
    with torch.autocast("cpu", torch.bfloat16, bf16):
        distribution = actor.get_dist(TensorDict({"observation": [[0.0]], "noise": [[0.3]]}, [1]))
        log_probability = distribution.log_prob(distribution.rsample())
    # Far out, 1 - tanh(u)² is 4·exp(-2|u|).
    expected = -0.5 * 0.3**2 - 0.5 * math.log(2 * math.pi) - math.log(4) + 2 * abs(mean + 0.3)
    assert log_probability.dtype == torch.float32
    assert log_probability.item() == pytest.approx(expected, rel=1e-6)


def test_without_given_noise_each_call_draws_its_own():
    actor, step = make_actor(["observation"], 1, 1), TensorDict({"observation": [[0.0]]}, [1])
    assert actor(step)["action"].item() != actor(step)["action"].item()
