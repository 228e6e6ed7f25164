"""An auxiliary loss with a head of its own: tell a step's action from its outcome and the embedding."""

import torch

from trl_crl.mitigations import Mitigation


class InverseModel(Mitigation):
    def __init__(self, agent, weight: float = 1.0):
        super().__init__(agent, weight, networks=["encoder"])
        layout, encoder = agent.layout, agent.encoder
        inputs = 2 * layout.observations + encoder.copies * encoder.embedding
        self.head = layout.make_mlp(inputs, layout.actions)  # Trained and saved with the agent.

    def loss(self, agent, batch):
        steps = batch.steps
        embedding = batch.posteriors.after(steps["step"]).mean.flatten(
            -2
        )  # Its gradient reaches the encoders.
        change = steps["next", "observation"] - steps["observation"]
        return torch.square(self.head(steps["observation"], change, embedding) - steps["action"]).mean()
