"""A mitigation: it keeps the embeddings that the actor sees near the origin."""

from trl_crl.mitigations import Mitigation


class SmallEmbeddings(Mitigation):
    def __init__(self, agent, weight: float):
        super().__init__(agent, weight, networks=["encoder"])

    def loss(self, agent, batch):
        return batch.posteriors.mean.square().mean()
