"""The share of dormant units, as a sign of lost plasticity (Sokar et al., 2023)."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from trl_crl.agents import Agent
from trl_crl.modules.encoder import TRANSITION_KEYS, real_steps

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
    """Of the actor's ReLUs, at evenly spaced steps of some of `episodes` [N, T]. None if it has none."""
    kept = *TRANSITION_KEYS, ("next", "terminated"), "mask", *agent.conditioner.in_keys
    episodes = episodes.select(*kept, strict=False)[:: -(-len(episodes) // MOST_EPISODES)]
    episodes.names = None
    lengths, layers = real_steps(episodes).sum(1, keepdim=True), []
    steps = agent.at_steps(episodes, torch.arange(STEPS, device=lengths.device) * lengths // STEPS).steps
    with ExitStack() as hooks:
        for module in agent.actor.modules():
            if isinstance(module, nn.ReLU):
                hooks.enter_context(module.register_forward_hook(lambda *call: layers.append(call[-1])))
        agent.actor.moments(*(steps[key] for key in agent.layout.actor_keys))
    return share_asleep(layers)
