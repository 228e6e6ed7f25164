import numpy as np
import pytest
import scipy.stats
import torch

from trl_crl.modules.outcomes import FEATURES, FREEDOM, OutcomeModel

ERAS = torch.tensor([0, 2, 3])


def world(inputs, slopes):
    """The first output depends on the era's slope, and the second on the inputs alone."""
    outputs = torch.stack([slopes * inputs[..., 0], inputs[..., 1].sin()], -1)
    return outputs + 0.05 * torch.randn_like(outputs)


def fitted(seed, centres=(0.0, 0.0, 0.0)):
    """With a shared prediction of zero, so that each era's fit is a plain Bayesian regression."""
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
def test_evidence_is_that_of_a_gaussian_process_with_t_errors(seed):
    model, inputs, outputs, _ = fitted(seed)
    new, ridge = torch.randn(7, 2), float(model.ridge)
    seen = world(new, 1.0)
    at_new, expected = model._frozen_features(new).double().numpy(), []
    for known, wanted in zip(inputs, (outputs - model.centre).numpy(), strict=True):
        at_known = model._frozen_features(known).double().numpy()
        kernel, between = at_known @ at_known.T / ridge + np.eye(400), at_new @ at_known.T / ridge
        mean = between @ np.linalg.solve(kernel, wanted) + model.centre.numpy()
        doubt = (at_new**2).sum(1) / ridge - (between * np.linalg.solve(kernel, between.T).T).sum(1)
        scale = np.sqrt(np.outer(1 + doubt, model.noise))
        expected.append(scipy.stats.t.logpdf(seen, FREEDOM, mean, scale) @ model.relevance.numpy())
    found, expected = model.evidence(new, seen)[:, ERAS].numpy(), np.stack(expected, 1)
    np.testing.assert_allclose(found - found[:, :1], expected - expected[:, :1], atol=0.02)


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
    means = model.posteriors[:, :, FEATURES:]
    torch.testing.assert_close(means[:, 4], means[:, 0], atol=1e-3, rtol=1e-3)


def test_training_the_features_changes_nothing_until_the_next_fit():
    model, inputs, outputs, _ = fitted(0)
    before = model.evidence(inputs[0], outputs[0])
    model.layers[0].weight.mul_(2)
    assert model.evidence(inputs[0], outputs[0]).equal(before)
