import numpy as np
import pytest
import scipy.stats
import torch

from trl_crl.modules.outcomes import FREEDOM, OutcomeModel, evidence

ERAS = torch.tensor([0, 2, 3])


def world(inputs, slopes):
    """The first output depends on the era's slope, and the second on the inputs alone."""
    outputs = torch.stack([slopes * inputs[..., 0], inputs[..., 1].sin()], -1)
    return outputs + 0.05 * torch.randn_like(outputs)


def fitted(seed, centres=(0.0, 0.0, 0.0)):
    """With a shared prediction of zero, so that each era's fit is a plain ridge regression."""
    torch.manual_seed(seed)
    model = OutcomeModel(2, 2, eras=5, code_size=2).requires_grad_(False)
    model.heads.weight.zero_()
    inputs = torch.randn(3, 400, 2) * 0.5 + torch.tensor(centres).view(3, 1, 1)
    outputs = world(inputs, torch.tensor([[-1.0], [0.0], [1.0]]))
    model.relevance.copy_(torch.tensor([1.0, 0.5]))
    for _ in range(3):
        fit = model.fit(ERAS, torch.zeros(3, 2), inputs, outputs, torch.full([3], 400))
    return model, inputs, outputs, fit


@pytest.mark.parametrize("seed", range(3))
def test_evidence_is_that_of_a_kernel_regression_with_t_errors(seed):
    model, inputs, outputs, _ = fitted(seed)
    model.relevance.fill_(1)
    new, ridge = torch.randn(7, 2), float(model.ridge)
    seen = world(new, 1.0)
    at_new, expected = model.features(new).double().numpy(), []
    for known, wanted in zip(inputs, (outputs - model.centre).numpy(), strict=True):
        at_known = model.features(known).double().numpy()
        kernel, between = at_known @ at_known.T / ridge + np.eye(400), at_new @ at_known.T / ridge
        mean = between @ np.linalg.solve(kernel, wanted) + model.centre.numpy()
        spread = np.diag(np.tile(model.tails, 7))
        expected.append(scipy.stats.multivariate_t.logpdf(seen.flatten(), mean.flatten(), spread, FREEDOM))
    found = evidence(model.misfit(new, seen).sum(0), seen.numel())[ERAS].numpy()
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=0.05)


def test_an_output_without_relevance_is_no_evidence():
    model, inputs, outputs, _ = fitted(0)
    model.relevance[1] = 0
    moved = outputs[0] + torch.tensor([0.0, 5.0])
    assert model.misfit(inputs[0], moved).equal(model.misfit(inputs[0], outputs[0]))


def test_rare_large_errors_widen_the_tails_and_gaussian_ones_do_not():
    model, inputs, *_ = fitted(0)
    outputs = torch.stack([torch.randn(3, 400), (torch.arange(400) % 50 == 0).float().expand(3, -1)], -1)
    for _ in range(2):
        model.fit(ERAS, torch.zeros(3, 2), inputs, outputs, torch.full([3], 400))
    gaussian, rare = model.tails / model.noise
    assert gaussian < 1.2 and rare == pytest.approx(50 / 3, rel=0.15)  # A third of the kurtosis.


@pytest.mark.parametrize("seed", range(3))
def test_eras_differ_only_in_the_output_that_they_change_even_if_they_lie_apart(seed):
    changed, shared = fitted(seed, centres=(-0.5, 0.0, 0.5))[-1].difference
    assert changed > 5 and shared < changed / 8


@pytest.mark.parametrize("seed", range(3))
def test_new_steps_agree_with_their_own_era_alone(seed):
    model, inputs = fitted(seed)[0], torch.randn(300, 2) * 0.5
    *others, own = model.compare(ERAS, inputs, world(inputs, 1.0))[:, 0]
    assert abs(own) < 0.2 and min(others) > 5


def test_steps_added_in_parts_give_the_fit_of_all_at_once():
    model, inputs, outputs, _ = fitted(0)
    for part in torch.arange(400).split(150):
        model.add(4, inputs[0, part], outputs[0, part])
    torch.testing.assert_close(model.weights[:, 4], model.weights[:, 0], atol=1e-3, rtol=1e-3)


def test_training_the_features_changes_nothing_until_the_next_fit():
    model, inputs, outputs, _ = fitted(0)
    before = model.misfit(inputs[0], outputs[0])
    model.layers[0].weight.mul_(2)
    assert model.misfit(inputs[0], outputs[0]).equal(before)
