"""The one shape of feed-forward network that actor, critics and heads share."""

from collections.abc import Sequence

from torch import nn
from torchrl.modules import MLP


def make_mlp(inputs: int, outputs: int, hidden: Sequence[int], layer_norm: bool) -> MLP:
    """ReLU layers over the concatenation of the arguments that it is called with."""
    norms = [{"normalized_shape": width} for width in hidden]
    norm = {"norm_class": nn.LayerNorm, "norm_kwargs": norms} if layer_norm else {}
    return MLP(inputs, outputs, num_cells=list(hidden), activation_class=nn.ReLU, **norm)
