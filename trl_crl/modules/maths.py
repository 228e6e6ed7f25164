"""Functions for which torch's own are slow."""

from torch import Tensor


def log_add_exp(first: Tensor, second: Tensor | float) -> Tensor:
    """As `torch.logaddexp`, whose `log1p` would take a fifth of a small update on some CPUs."""
    gap = (first - second).abs()
    return 0.5 * (first + second + gap) + (1 + (-gap).exp()).log()
