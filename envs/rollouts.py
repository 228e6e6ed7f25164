"""Rollouts of a `TaskEnv`, without TorchRL's bookkeeping at each step."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from trl_crl.envs.boundary import Fault, check_finite
from trl_crl.signatures import parameters_of

if TYPE_CHECKING:
    from trl_crl.envs.base import TaskEnv

Policy = Callable[[TensorDictBase], TensorDictBase]
Entries = dict[str, Tensor]
DONE_KEYS = ("done", "terminated", "truncated")


def play(
    env: TaskEnv,
    steps: int,
    policy: Policy | None,
    goes_on: Callable[[Tensor], Tensor],
    unrecorded: Collection[str] = (),
) -> TensorDictBase:
    """Up to `steps` steps from a reset, for as long as `goes_on(env.live)`."""
    if needed := {*unrecorded} & {"observation", "action", "last_reward", "step_count", *DONE_KEYS}:
        raise ValueError(f"unrecorded must not hold {sorted(needed)}, which every episode needs")
    random_actions = env.action_spec.rand((steps,)) if policy is None else None
    entries = dict(env._reset().items())
    # All envs start together, so their clocks are known in advance.
    clock = env._clock(env._step_count + torch.arange(1, steps + 1, device=env.device).view(-1, 1, 1))
    before, after, decided = [], [], None
    for step, ticks in enumerate(zip(*clock.values(), strict=True)):
        if policy is None:
            current, following = entries | {"action": random_actions[step]}, {}  # type: ignore[index]
        else:
            # The entries are known to fit, and checking them again would cost more than the step.
            decided = policy(TensorDict._new_unsafe(entries, env.batch_size, env.device))
            current = dict(decided.items())
            following = dict(current.pop("next", {}).items())
        try:
            moved = env._advance(current["action"], decided)
        except Fault as fault:
            raise env._located(fault, ticks[0]) from None
        result = timed(moved, dict(zip(clock, ticks, strict=True)))
        entries, following = current | result, following | result
        del entries["action"]
        for key in unrecorded:
            current.pop(key, None)
            following.pop(key, None)
        before.append(current)
        after.append(following)
        if "terminated" in moved and not goes_on(env.live):
            break
    env._step_count = env._step_count + len(before)

    start, outcome = _stacked(before), _stacked(after)
    outcome["reward"] = outcome["last_reward"].clone()
    _check_episodes(env, start, outcome)
    shape = (*env.batch_size, len(before))
    return TensorDict(start | {"next": outcome}, shape, env.device, names=[None, "time"])


def _check_episodes(env: TaskEnv, start: Entries, outcome: Entries) -> None:
    action = start["action"]
    if not env.trusted:
        action = action.masked_fill(outcome["done"].cumsum(1) > outcome["done"], 0)
    try:
        check_finite({"observation": start["observation"][:, 0]})
        check_finite({"policy's action": action} | {key: outcome[key] for key in ("observation", "reward")})
    except Fault as fault:
        raise env._located(fault, torch.zeros_like(env._step_count)) from None


def padded_to(played: TensorDictBase, steps: int) -> TensorDictBase:
    """Episodes of which some ended early, as [N, `steps`] with a "mask"."""
    done = played["next", "done"][..., 0]
    last = (done.cumsum(1) == 0).sum(1, keepdim=True)
    time = torch.arange(steps, device=played.device)
    played.names = None
    padded = played[torch.arange(len(last), device=played.device).unsqueeze(1), time.minimum(last)]
    padded["mask"] = time <= last
    padded["next", "reward"] *= padded["mask"].unsqueeze(-1)
    return padded.refine_names(None, "time")


def timed(entries: Entries, clock: Entries) -> Entries:
    """A step's entries with its count, and with flags for both early ends and the end of time."""
    if "terminated" not in entries:
        return entries | clock
    truncated = entries["truncated"] | clock["truncated"]
    return clock | entries | {"truncated": truncated, "done": truncated | entries["terminated"]}


def takes_tensordict(policy: Policy) -> bool:
    if isinstance(policy, nn.Module):
        return isinstance(policy, TensorDictModuleBase)
    return len(parameters_of(policy)) == 1


def _stacked(history: list[Entries]) -> Entries:
    # Stacking whole steps and transposing once is much quicker than interleaving small rows.
    return {
        key: torch.stack([step[key] for step in history]).transpose(0, 1).contiguous() for key in history[0]
    }
