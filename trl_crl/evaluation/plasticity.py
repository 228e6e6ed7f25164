"""The share of dormant units, as a sign of lost plasticity (Sokar et al., 2023)."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from trl_crl.agents import Agent
from trl_crl.modules.encoder import real_steps

# A unit is dormant if its mean activation is at most this share of its layer's.
THRESHOLD = 0.025
MOST_EPISODES, STEPS = 64, 32


def share_asleep(layers: Sequence[Tensor]) -> float | None:
    """Of all the units in the activations `layers`, each [..., units]."""
    means = [layer.abs().flatten(0, -2).mean(0) for layer in layers]
    return (
        float(torch.cat([each <= THRESHOLD * each.mean() for each in means]).double().mean())
        if means
        else None
    )


@torch.no_grad()
def dormant_share(agent: Agent, episodes: TensorDictBase) -> float | None:
    """Of the actor's ReLUs, at evenly spaced steps of some of its rollouts [N, T]. None if it has none."""
    episodes, conditioner = episodes[:: -(-len(episodes) // MOST_EPISODES)], agent.conditioner
    lengths, layers = real_steps(episodes).sum(1, keepdim=True), []
    times = torch.arange(STEPS, device=lengths.device) * lengths // STEPS

    def at_times(key: str) -> Tensor:
        return episodes[key].take_along_dim(times.unsqueeze(-1), 1).flatten(0, 1)

    observation = agent.scaling.observe(at_times("observation"))
    no_noise = observation.new_zeros(len(observation), conditioner.noise_size)
    embedding = (
        at_times("embedding")
        if conditioner.remembers
        else conditioner.embed((), no_noise, *map(at_times, conditioner.in_keys))
    )
    with ExitStack() as hooks:
        for module in agent.actor.modules():
            if isinstance(module, nn.ReLU):
                hooks.enter_context(module.register_forward_hook(lambda *call: layers.append(call[-1])))
        agent.actor.moments(observation, *([] if embedding is None else [embedding]))
    return share_asleep(layers)
