"""The variational objective that trains the encoders of RD and SRD (the paper's section 3)."""

import math
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from trl_crl.modules import GaussianHead


def gaussian_nll(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """-log N(value; mean, diag(σ²)), summed over the last dimension."""
    standardised = (value - mean) * (-log_std).exp()
    return (0.5 * standardised * standardised + log_std + 0.5 * math.log(2 * math.pi)).sum(-1)


def kl_to_standard_normal(mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(N(mean, diag(σ²)) ‖ N(0, I)), summed over the last dimension."""
    return (0.5 * (mean * mean + (2 * log_std).exp() - 1) - log_std).sum(-1)


class DynamicsLoss(LossModule):
    """Writes "loss_reward" and "loss_transition", each a mean negative log-likelihood, and "loss_kl".

    The transition head predicts the change in observation. Either head may be left out. The weighted KL
    term is there when the input has "embedding_mean" and "embedding_log_std". As TorchRL's losses do, it
    gives its input a "td_error": here the heads' mean absolute errors, summed.
    """

    kl_weight: Tensor

    def __init__(
        self, reward_head: GaussianHead | None, transition_head: GaussianHead | None, kl_weight: float = 0.01
    ) -> None:
        super().__init__()
        heads = {"reward": reward_head, "transition": transition_head}
        self.heads: Any = torch.nn.ModuleDict(
            {name: head for name, head in heads.items() if head is not None}
        )
        self.register_buffer("kl_weight", torch.tensor(float(kl_weight)))
        read = [key for head in heads.values() if head is not None for key in head.in_keys]
        self.in_keys = [*dict.fromkeys(read), ("next", "reward"), ("next", "observation")]
        self.out_keys = [*(f"loss_{name}" for name in self.heads), "loss_kl"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        targets = {
            "reward": tensordict["next", "reward"],
            "transition": tensordict["next", "observation"] - tensordict["observation"],
        }
        terms, misses = {}, []
        for name, head in self.heads.items():
            prediction = head(tensordict.select(*head.in_keys))
            mean, log_std = (prediction[key] for key in head.out_keys)
            terms[f"loss_{name}"] = gaussian_nll(targets[name], mean, log_std)
            misses.append((targets[name] - mean).detach().abs().mean(-1))
        tensordict["td_error"] = sum(misses)
        if "embedding_log_std" in tensordict:
            divergence = kl_to_standard_normal(tensordict["embedding_mean"], tensordict["embedding_log_std"])
            terms["loss_kl"] = self.kl_weight * divergence
        weights = tensordict.get("priority_weight", None)
        return TensorDict(
            {
                name: self._reduce_loss(term, tensordict, reduction="mean", weights=weights)
                for name, term in terms.items()
            }
        )
