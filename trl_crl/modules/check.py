"""Tells at once if an encoder would act on other embeddings than it trains on."""

import copy

import torch
from tensordict import TensorDict

from trl_crl.modules.encoder import TRANSITION_KEYS, Encoder
from trl_crl.modules.state import leaves

EPISODES, STEPS = 3, 5


@torch.no_grad()
def check_encoder(encoder: Encoder, observations: int, actions: int) -> None:
    """Raises a ValueError unless, on random transitions, its steps give the posteriors of its unroll."""
    if not isinstance(encoder, Encoder):
        raise ValueError(f"encoder must be a trl_crl.modules.Encoder, not {type(encoder).__name__}")
    name, encoder = type(encoder).__name__, copy.deepcopy(encoder).eval()
    steps, generator = min(STEPS, encoder.context), torch.Generator().manual_seed(0)
    sizes = observations, actions, 1, observations
    parts = [torch.randn(EPISODES, steps, size, generator=generator).to(encoder.mlp.bias) for size in sizes]

    with parts[0].device:
        states = [encoder.initial_state(EPISODES)]
    for step in range(steps):
        states.append(encoder.step(states[-1], *(part[:, step] for part in parts)))
    first, *later = ([list(leaf.shape) for leaf in leaves(state)] for state in states)
    if any(shapes != first for shapes in later) or any(shape[:1] != [EPISODES] for shape in first):
        raise ValueError(
            f"encoder {name} must keep its state's shapes, with a row for each of {EPISODES} episodes, "
            f"but they go from {first} to {later[-1]}"
        )
    if first[0][-1] != encoder.hidden:
        raise ValueError(
            f"encoder {name} must start its state with {encoder.hidden} outputs, not {first[0][-1]}"
        )

    stepped = torch.stack([encoder.read(state).mean for state in states], 1)
    episodes = TensorDict(dict(zip(TRANSITION_KEYS, parts, strict=True)), [EPISODES, steps])
    if not torch.allclose(stepped, encoder.posteriors(episodes).mean, rtol=1e-3, atol=1e-4):
        raise ValueError(
            f"encoder {name} gives other embeddings by `step`, in acting, than unrolled, in training"
        )
