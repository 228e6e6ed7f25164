"""Functions for which torch's own are slow, or take deviations in place of their logarithms."""

from torch import Tensor


def log_add_exp(first: Tensor, second: Tensor | float) -> Tensor:
    """As `torch.logaddexp`, whose `log1p` would take a fifth of a small update on some CPUs."""
    gap = (first - second).abs()
    return 0.5 * (first + second + gap) + (1 + (-gap).exp()).log()


def gaussian_kl(mean: Tensor, log_std: Tensor, other_mean: Tensor, other_log_std: Tensor) -> Tensor:
    """KL(first ‖ other) of each entry."""
    narrowing, distance = log_std - other_log_std, (mean - other_mean) * (-other_log_std).exp()
    return 0.5 * ((2 * narrowing).exp() + distance * distance - 1) - narrowing
