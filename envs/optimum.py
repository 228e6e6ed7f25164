"""The best that any agent could do on a task, if it knew the goal."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from trl_crl.envs.goal import GoalEnv

CANDIDATES, CANDIDATE_MODES, FINITE_STEP = 2000, 4, 1e-6


def straight_to_goal(goals: Tensor, horizon: int) -> Tensor:
    """Point's optimal actions [N, T, 2]: after t steps it is at the point of [-t, t]² nearest its goal."""
    reach = torch.arange(horizon + 1, dtype=goals.dtype).unsqueeze(-1)
    return goals.unsqueeze(1).clamp(-reach, reach).diff(dim=1)


def optimise_actions(
    make_env: Callable[[int], GoalEnv],
    goals: Tensor,
    action_scale: float,
    starts: int = 3,
    iterations: int = 300,
    seed: int = 0,
) -> Tensor:
    """The best actions [N, T, A] found by Adam, from the `starts` best of many smooth random sequences.

    `make_env(num_envs)` must be in float64, since gradients are finite differences. The optimum is local, so
    its return is a lower bound on the true one.
    """
    wide = make_env(len(goals) * CANDIDATES)
    horizon, size = wide.horizon, wide.action_spec.shape[-1]
    time = torch.linspace(0, 1, horizon, dtype=torch.float64)
    modes = (math.pi * torch.arange(CANDIDATE_MODES) * time.unsqueeze(-1)).cos() * (1 - time).unsqueeze(-1)
    generator = torch.Generator().manual_seed(seed)
    mixes = torch.randn(CANDIDATES, CANDIDATE_MODES, size, generator=generator, dtype=torch.float64)
    candidates = modes @ mixes * action_scale / CANDIDATE_MODES
    best = _returns(wide, goals, candidates.expand(len(goals), -1, -1, -1)).topk(starts).indices
    actions = candidates[best]

    nudges = FINITE_STEP * torch.eye(horizon * size + 1, dtype=torch.float64)[:, 1:].view(-1, horizon, size)
    env = make_env(len(goals) * starts * len(nudges))
    optimiser = torch.optim.Adam([actions], lr=action_scale / 20, maximize=True)
    cooling = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    for _ in range(iterations):
        returns = _returns(env, goals, actions.unsqueeze(2) + nudges)
        actions.grad = ((returns[..., 1:] - returns[..., :1]) / FINITE_STEP).view_as(actions)
        optimiser.step()
        cooling.step()
    return actions[torch.arange(len(goals)), returns[..., 0].argmax(1)]


def _returns(env: GoalEnv, goals: Tensor, actions: Tensor) -> Tensor:
    """The return [N, ...] of each sequence of `actions` [N, ..., T, A]."""
    env.set_task(goals.repeat_interleave(env.batch_size[0] // len(goals), 0))
    env.reset()
    steps = actions.flatten(0, -3).transpose(0, 1).contiguous()
    return torch.stack([env._advance(step)["last_reward"] for step in steps]).sum(0).view(actions.shape[:-2])
