"""Each network's output as a Gaussian, so that one equation serves the encoder, the actor and the critics."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from trl_crl.agents import Agent, Conditioned
from trl_crl.mitigations.base import Aim


def gaussian_output(agent: Agent, batch: Conditioned, network: Aim) -> tuple[Tensor, Tensor]:
    """The mean and log-deviation [B, S, size] at the batch's steps. A point has a deviation of 1.

    They are the causal embeddings, the action before its tanh, or both critics' values of the stored action.
    """
    steps = batch.steps
    if network == "actor":
        return agent.actor.moments(*(steps[key] for key in agent.actor.in_keys))
    if network == "critic":
        values = agent.sac.q_values(steps).squeeze(-1).movedim(0, -1)
        return values, torch.zeros_like(values)
    assert batch.posteriors is not None
    mean, log_std = batch.posteriors.after(steps["step"])
    return mean.flatten(-2), (torch.zeros_like(mean) if log_std is None else log_std).flatten(-2)


def output_size(agent: Agent, network: Aim) -> int:
    if network == "encoder":
        assert agent.encoder is not None
        return agent.encoder.copies * agent.encoder.embedding
    return agent.actions if network == "actor" else agent.sac.num_qvalue_nets


def at_steps(agent: Agent, episodes: TensorDictBase, step: Tensor) -> Conditioned:
    """The transitions `step` [N, S] of episodes [N, T], with mean embeddings."""
    rows = torch.arange(len(step), device=step.device).unsqueeze(-1)
    windows = {"steps": episodes[rows, step].set("step", step), "context": episodes[:, : agent.context]}
    no_noise = agent.draw_noise(step.shape, torch.Generator(step.device)).zero_()
    return agent.condition(TensorDict(windows, [len(step)]), no_noise)
