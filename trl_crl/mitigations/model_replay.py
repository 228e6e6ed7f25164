"""Rehearses earlier tasks in states where they were never met, through the agent's own models."""

from collections.abc import Sequence
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor

from trl_crl.agents import Agent, Conditioned
from trl_crl.mitigations.base import Aim, Mitigation
from trl_crl.modules.layout import Network


class ModelReplay(Mitigation):
    """Each episode of a batch borrows the embedding of another, and the reward model relabels its steps.

    A batch holds its recent episodes first, so reversing it lends them the embeddings of old ones. The actor
    and the critics take their usual losses on those steps. The encoder learns to give the borrowed embedding
    when it reads the relabelled history. With `imagine`, the actor chooses each action anew and the
    transition model says where it leads.
    """

    needs = ("reward",)

    def __init__(
        self,
        agent: Agent,
        weight: float,
        networks: Sequence[Aim] = ("actor", "critic"),
        imagine: bool = False,
    ) -> None:
        super().__init__(agent, weight, networks)
        models: tuple[Network, ...] = ("reward", "transition") if imagine else self.needs
        for name in models:
            if not agent.wiring.feeding(name):
                raise ValueError(
                    f"networks cannot be rehearsed: no encoder of this agent feeds a {name} model"
                )
        self.imagine = imagine

    def loss(self, agent: Agent, batch: Conditioned) -> Tensor:
        assert batch.posteriors is not None
        length = batch.windows["length"].unsqueeze(-1)
        borrowed = batch.posteriors.after(length).mean.flip(0).detach()
        terms = {}
        if "encoder" in self.networks:
            history: Any = agent.conditioner
            context = agent.scaling(batch.windows["context"])
            context["next", "reward"] = _predict(agent, "reward", context, context["action"], borrowed)
            recognised = history.reader.encode(context, batch.steps["step"]).after(length).mean
            terms["encoder"] = 0.5 * (recognised - borrowed).square().sum((-2, -1)).mean()
        if self.networks != ["encoder"]:
            rehearsal = agent.algorithm(self._relabelled(agent, batch.steps, borrowed))
            terms |= {"actor": rehearsal["loss_actor"], "critic": rehearsal["loss_qvalue"]}
        first, *others = (terms[network] for network in self.networks)
        return sum(others, first)

    def _relabelled(self, agent: Agent, real: TensorDictBase, borrowed: Tensor) -> TensorDictBase:
        steps = real.copy()
        embeddings = borrowed.expand(*steps.shape, -1, -1)
        for part in (steps, steps["next"]):
            agent.wiring.write(part, embeddings, embeddings)
        if self.imagine:
            inputs = steps["observation"], steps["embedding"]
            steps["action"] = agent.actor.act(steps["noise"].flip(0), *inputs).detach()
        action = steps["action"] / agent.scaling.action
        reward = _predict(agent, "reward", steps, action, borrowed)
        steps["next", "reward"] = agent.scaling.for_critics(reward, steps["next", "terminated"])
        if self.imagine:
            change = _predict(agent, "transition", steps, action, borrowed)
            steps["next", "observation"] = steps["observation"] + change
        return steps


def _predict(agent: Agent, name: Network, steps: TensorDictBase, action: Tensor, borrowed: Tensor) -> Tensor:
    inputs = steps.select("observation").set("action", action)
    inputs[f"{name}_embedding"] = agent.wiring.route(borrowed, name).expand(*steps.shape, -1)
    return agent.objectives["dynamics"].heads[name](inputs)[f"{name}_mean"].detach()
