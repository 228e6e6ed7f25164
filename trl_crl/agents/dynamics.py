"""The objective by which reward and transition models train an agent's encoders."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from trl_crl.hooks import Hooks
from trl_crl.modules import GaussianHead, Layout
from trl_crl.modules.layout import Network
from trl_crl.objectives import DynamicsLoss

if TYPE_CHECKING:
    from trl_crl.agents.agent import Agent, Conditioned


class Dynamics(DynamicsLoss, Hooks):
    """`DynamicsLoss` with a head for each of the reward and the transition that an encoder feeds."""

    def __init__(self, layout: Layout, kl_weight: float = 0.01, min_std: float = 0.01) -> None:
        def head(name: Network, outputs: int) -> GaussianHead | None:
            inputs = layout.observations + layout.actions + (width := layout.embeddings.get(name, 0))
            return (
                GaussianHead(name, inputs, outputs, layout.hidden, layout.layer_norm, min_std)
                if width
                else None
            )

        super().__init__(head("reward", 1), head("transition", layout.observations), kl_weight)

    def draw_noise(self, shape: torch.Size, generator: torch.Generator) -> Mapping[str, Tensor]:
        return {"prefix": torch.rand(shape, generator=generator, device=generator.device)}

    def loss(self, agent: Agent, batch: Conditioned) -> Mapping[str, Tensor]:
        assert batch.posteriors is not None
        history: Any = agent.conditioner
        steps = agent.scaling(batch.windows["steps"])
        # Any step of an episode is predicted from any prefix, so every embedding used in acting is trained.
        # The actor first acts once the scouting is over.
        longest = history.reader.last_change(batch.windows["length"]).unsqueeze(-1)
        shortest = longest.clamp(max=history.scout_steps)
        posterior = batch.posteriors.after(
            (shortest + batch.noise["prefix"] * (longest - shortest + 1)).long()
        )
        embeddings = posterior.sample(batch.noise.get("embedding", None))
        for name in self.heads:
            steps[f"{name}_embedding"] = agent.wiring.route(embeddings, name)
        if posterior.log_std is not None:
            modelled = sorted({number for name in self.heads for number in agent.wiring.feeding(name)})
            steps["embedding_mean"], steps["embedding_log_std"] = posterior.map(
                lambda moment: torch.cat([moment[..., number, :] for number in modelled], -1)
            )
        terms = self(steps)
        batch.steps["td_error"] = steps["td_error"]
        return dict(terms.items())
