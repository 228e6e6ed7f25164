"""Each network's output as a Gaussian, so that one equation serves the encoder, the actor and the critics."""

import torch
from torch import Tensor

from trl_crl.agents import Agent, Conditioned
from trl_crl.mitigations.base import Aim


def gaussian_output(agent: Agent, batch: Conditioned, network: Aim) -> tuple[Tensor, Tensor]:
    """The mean and log-deviation [B, S, size] at the batch's steps. A point has a deviation of 1.

    They are the causal embeddings, the action before its tanh, or each critic's value of the stored action.
    """
    steps = batch.steps
    if network == "actor":
        return agent.actor.moments(*(steps[key] for key in agent.layout.actor_keys))
    if network == "critic":
        values = agent.algorithm.loss_module.q_values(steps).squeeze(-1).movedim(0, -1)
        return values, torch.zeros_like(values)
    assert batch.posteriors is not None
    mean, log_std = batch.posteriors.after(steps["step"])
    return mean.flatten(-2), (torch.zeros_like(mean) if log_std is None else log_std).flatten(-2)


def output_size(agent: Agent, network: Aim) -> int:
    if network == "encoder":
        assert agent.encoder is not None
        return agent.encoder.copies * agent.encoder.embedding
    return agent.layout.actions if network == "actor" else agent.layout.critics
