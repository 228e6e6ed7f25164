"""Plays a user's env for a moment, to find faults that would give wrong results without any error."""

from collections.abc import Callable
from contextlib import closing

import torch
from torch import Tensor

from trl_crl.envs import External, TaskEnv
from trl_crl.envs.inspection import why_task_is_lost
from trl_crl.errors import ConfigError
from trl_crl.evaluation.evaluator import evaluate

STEPS, LONG_STEPS, RIVALS = 20, 300, 3
UNSEEDED = (
    "two copies of it differ, given the same seed, task and actions, so no run could be repeated or resumed. "
    "Draw its random numbers from self.np_random after super().reset(seed=seed) in Gymnasium, from a "
    "generator that _set_seed seeds in TorchRL, or from self.rng in a TaskEnv. Copies must share no state"
)
CARRIES_STATE = (
    "an episode depends on those before it, so a resumed or loaded run would score differently. Drop running "
    "statistics (NormalizeObservation, NormalizeReward, VecNorm): scaling.observation and scaling.reward "
    "do their job. Let reset restore all other state, and seed any generator of the env's own"
)
SHARES_TASK = (
    "the envs of a batch take on each other's task. Keep the task in each env, not in a class or a module, "
    "and in a batched env use each row's own goal"
)


def screen_env(make: Callable[[int], TaskEnv], goals: Tensor) -> str | None:
    """Refuse the env that `make(num_envs)` builds if it shows a fault. Returns a doubt, if one remains."""
    first = goals[0]
    farthest = (goals - first).norm(dim=-1).argsort(descending=True, stable=True)[:RIVALS]
    rivals = [goal for goal in goals[farthest] if not goal.equal(first)]
    with closing(make(2)) as env:
        reference = _play(env, first, first)
        with closing(make(2)) as twin:
            if not _alike(reference, _play(twin, first, first)):
                raise _refusal(UNSEEDED)
        _play(env, first, (rivals or [first])[0], seed=1)
        if not _alike(reference, _play(env, first, first)):
            raise _refusal(CARRIES_STATE)
        if not rivals:
            return None
        for steps in (STEPS, LONG_STEPS) if env.horizon > STEPS else (STEPS,):
            reference = reference if steps == STEPS else _play(env, first, first, steps=steps)
            for rival in rivals if steps == STEPS else rivals[:1]:
                if not _alike(reference, other := _play(env, rival, rival, steps=steps)):
                    if _swap_tasks(_play(env, first, rival, steps=steps), reference, other):
                        raise _refusal(SHARES_TASK)
                    return None
        # Random actions may never reach a sparse reward, so only the env's own state can convict it.
        if isinstance(env.untransformed, External):
            with closing(make(1)) as fresh:
                adapter = fresh.untransformed.adapters[0]
                if cause := why_task_is_lost(adapter, first.numpy(), rivals[0].numpy()):
                    raise _refusal(f"its tasks do not differ, because {cause}")
    return (
        f"No difference between tasks was seen in the env, under random actions on {first.tolist()} and "
        f"{rivals[0].tolist()}. Unless the task only matters in rare states, check that it reaches the env."
    )


def _play(env: TaskEnv, *goals: Tensor, steps: int = STEPS, seed: int = 0) -> Tensor:
    """All that an agent meets [N, T, size], ending in "done", under random actions that the seed fixes."""
    played = evaluate(env, None, torch.stack(goals), steps=steps, seed=seed).rollout
    after = (played["next", key] for key in ("observation", "reward", "terminated", "done"))
    return torch.cat([part.double() for part in (played["observation"], *after)], -1)


def _swap_tasks(mixed: Tensor, first: Tensor, second: Tensor) -> bool:
    """Whether either of two envs with different tasks does just what it did on the other's task."""
    plays = torch.stack([mixed, first, second])
    # Once one has ended, the other rightly gets different draws from a generator that they share.
    mixed, first, second = plays[:, :, : int((plays[..., -1].sum((0, 1)) == 0).sum()) + 1]
    rows = (mixed[0], first[0], second[0]), (mixed[1], second[1], first[1])
    return any(_alike(seen, foreign) and not _alike(seen, own) for seen, own, foreign in rows)


def _alike(first: Tensor, second: Tensor) -> bool:
    # A simulator's threads may add in any order.
    return torch.allclose(first, second, rtol=1e-5, atol=1e-7)


def _refusal(cause: str) -> ConfigError:
    return ConfigError(f"The env cannot be trained: {cause}.")
