import pytest
import torch
from tensordict import TensorDict

from trl_crl.modules import GRUEncoder
from trl_crl.modules.gru import gru_sequence


@pytest.mark.parametrize(("steps", "copies", "units"), [(1, 1, 3), (6, 3, 5), (20, 2, 8)])
def test_states_and_gradients_equal_torchs_gru(steps, copies, units):
    grus = [torch.nn.GRU(4, units).double() for _ in range(copies)]
    inputs = torch.randn(steps, 7, 4, dtype=torch.float64, requires_grad=True)
    theirs = torch.stack([gru(inputs)[0] for gru in grus], 1)

    folded = (torch.arange(3 * units) < 2 * units).double()
    ours = gru_sequence(
        torch.stack(
            [inputs @ gru.weight_ih_l0.T + gru.bias_ih_l0 + folded * gru.bias_hh_l0 for gru in grus], 1
        ),
        torch.stack([gru.weight_hh_l0.T for gru in grus]),
        torch.stack([gru.bias_hh_l0[None, 2 * units :] for gru in grus]),
    )
    torch.testing.assert_close(ours, theirs)
    leaves, direction = [inputs, *(p for gru in grus for p in gru.parameters())], torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(states, leaves, direction) for states in (ours, theirs)))


@pytest.mark.parametrize("key", ["observation", "action", ("next", "reward"), ("next", "observation")])
@pytest.mark.parametrize("changed", range(6))
def test_an_embedding_reads_exactly_the_earlier_steps_of_its_context(key, changed):
    encoder = GRUEncoder(3, 2, copies=2, context=4)
    following = {"observation": torch.randn(2, 6, 3), "reward": torch.randn(2, 6, 1)}
    episodes = TensorDict(
        {"observation": torch.randn(2, 6, 3), "action": torch.randn(2, 6, 2), "next": following}, [2, 6]
    )
    other = episodes.clone()
    other[key][0, changed] += 1
    encoder(episodes), encoder(other)

    moved = (episodes["embedding"] != other["embedding"]).any(-1)
    assert moved[0].tolist() == [changed < min(step, 4) for step in range(6)]
    assert not moved[1].any()
    assert torch.equal(episodes["embedding"][:, 1:], episodes["next", "embedding"][:, :-1])
