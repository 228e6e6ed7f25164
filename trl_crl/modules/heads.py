"""The Gaussian heads of the reward and transition models."""

import math
from collections.abc import Sequence

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from trl_crl.modules.maths import log_add_exp
from trl_crl.modules.mlp import make_mlp


class GaussianHead(TensorDictModuleBase):
    """Reads "observation", "action" and "<name>_embedding"; writes "<name>_mean" and "<name>_log_std".

    `min_std` bounds the likelihood, which in a deterministic env would otherwise grow for ever.
    """

    def __init__(
        self,
        name: str,
        inputs: int,
        outputs: int,
        hidden: Sequence[int] = (64, 64),
        layer_norm: bool = False,
        min_std: float = 0.01,
    ) -> None:
        super().__init__()
        self.in_keys = ["observation", "action", f"{name}_embedding"]
        self.out_keys = [f"{name}_mean", f"{name}_log_std"]
        self.mlp = make_mlp(inputs, 2 * outputs, hidden, layer_norm)
        self.min_log_std = math.log(min_std)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        inputs = [tensordict[key] for key in self.in_keys]
        mean, spread = self.mlp(*inputs).to(inputs[0].dtype).chunk(2, -1)
        log_std = log_add_exp(spread, self.min_log_std)
        return tensordict.set(self.out_keys[0], mean).set(self.out_keys[1], log_std)
