"""What every env with a hidden task shares: specs, tasks, resets and a quick rollout."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

Policy = Callable[[TensorDictBase], TensorDictBase]
Entries = dict[str, Tensor]
DONE_KEYS = ("done", "terminated", "truncated")


class TaskEnv(EnvBase):
    """A batch of envs, each with its own hidden task: a vector, called its goal. Actions are in [-1, 1].

    Beside "observation", a policy gets "last_action", "last_reward" and "step_count": its own
    experience, from which it may infer the goal. Only `reveal_task=True` adds the goal, as "task".
    A subclass writes `_restart` and `_move`, and draws any random numbers from `rng`. `live` [N, 1] marks
    the envs that have not ended early, which are the only ones that `_move` has to advance.
    """

    def __init__(
        self,
        num_envs: int,
        *,
        observation_size: int,
        action_size: int,
        first_goal: Sequence[float],
        horizon: int,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        for name, count in (("num_envs", num_envs), ("horizon", horizon)):
            if count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        super().__init__(batch_size=torch.Size([num_envs]), device=device)
        self.horizon, self.reveal_task, self.task_size = horizon, reveal_task, len(first_goal)
        self.rng = np.random.default_rng()

        def vector(size: int) -> Unbounded:
            return Unbounded((num_envs, size), dtype=dtype, device=device)

        self.observation_spec = Composite(
            observation=vector(observation_size),
            last_action=vector(action_size),
            last_reward=vector(1),
            step_count=Bounded(0, torch.iinfo(torch.int32).max, (num_envs, 1), device, torch.int64),
            **({"task": vector(self.task_size)} if reveal_task else {}),
            shape=self.batch_size,
        )
        self.action_spec = Bounded(-1, 1, (num_envs, action_size), device, dtype)
        self.reward_spec = vector(1)
        flag = Categorical(2, (num_envs, 1), device, torch.bool)
        self.full_done_spec = Composite({key: flag.clone() for key in DONE_KEYS}, shape=self.batch_size)

        self._goal = torch.tensor(first_goal, dtype=dtype, device=device).repeat(num_envs, 1)
        self._next_goal, self._action_shape = self._goal, (num_envs, action_size)
        self._step_count = torch.zeros(num_envs, 1, dtype=torch.int64, device=device)
        self.live = torch.ones_like(self._step_count, dtype=torch.bool)

    @abstractmethod
    def _restart(self, chosen: Tensor) -> Tensor:
        """Put the `chosen` [N, 1] envs at their start, and return every env's observation."""

    @abstractmethod
    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        """Advance the envs, and return new tensors: the observation and the reward [N, 1].

        An env that can end early adds "terminated" [N, 1], and may add "truncated" after it.
        """

    def set_task(self, goals: Tensor | Sequence[float]) -> None:
        """Give each env a goal [N, size], or all the same one [size]. It holds from each env's next reset."""
        goals = torch.as_tensor(goals, dtype=self._goal.dtype, device=self.device)
        if goals.shape not in (self._goal.shape, (self.task_size,)):
            raise ValueError(
                f"goals must have shape {list(self._goal.shape)} or [{self.task_size}], "
                f"not {list(goals.shape)}"
            )
        if not goals.isfinite().all():
            raise ValueError("goals must be finite")
        self._next_goal = goals.expand_as(self._goal).clone()

    def error(self, observation: Tensor) -> Tensor | None:
        """How far each env [N] is from its goal, or None if the env has no notion of distance."""
        return None

    def _set_seed(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        chosen = torch.ones_like(self.live) if chosen is None else chosen.reshape(-1, 1)
        self._goal = torch.where(chosen, self._next_goal, self._goal)
        self._step_count, self.live = self._step_count.masked_fill(chosen, 0), self.live | chosen
        no_action = self._goal.new_zeros(self._action_shape)
        entries = self._experience(self._restart(chosen), no_action, no_action[:, :1].clone())
        return TensorDict(entries | self._clock(self._step_count), self.batch_size, self.device)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        moved = self._advance(tensordict.get("action"))
        self._step_count = self._step_count + 1
        entries = _timed(moved, self._clock(self._step_count))
        entries["reward"] = entries["last_reward"].clone()
        return TensorDict(entries, self.batch_size, self.device)

    def _advance(self, action: Tensor) -> Entries:
        if action.shape != self._action_shape:
            raise ValueError(f"action must have shape {list(self._action_shape)}, not {list(action.shape)}")
        action = action.detach().to(self._goal.dtype, copy=True)
        observation, reward, *ends = self._move(action, self._goal)
        entries = self._experience(observation, action, reward)
        if ends:
            entries["terminated"] = ends[0]
            entries["truncated"] = ends[1] if len(ends) > 1 else torch.zeros_like(self.live)
            self.live = self.live & ~(entries["terminated"] | entries["truncated"])
        return entries

    def _experience(self, observation: Tensor, action: Tensor, reward: Tensor) -> Entries:
        entries = {"observation": observation, "last_action": action, "last_reward": reward}
        return entries | {"task": self._goal} if self.reveal_task else entries

    def _clock(self, step_count: Tensor) -> Entries:
        out_of_time = step_count >= self.horizon
        flags = out_of_time, torch.zeros_like(out_of_time), out_of_time.clone()
        return {"step_count": step_count, **dict(zip(DONE_KEYS, flags, strict=True))}

    def rollout(
        self, max_steps: int, policy: Policy | None = None, *args: Any, **kwargs: Any
    ) -> TensorDictBase:
        """As `EnvBase.rollout`. Without further options it skips that method's per-step bookkeeping."""
        needs_wrapping = policy is not None and not _takes_tensordict(policy)
        if args or kwargs or needs_wrapping or max_steps < 1:
            return super().rollout(max_steps, policy, *args, **kwargs)
        return self._play(min(max_steps, self.horizon), policy, goes_on=torch.all)

    def episodes(self, policy: Policy | None = None, steps: int | None = None) -> TensorDictBase:
        """One episode in each env, as [N, `steps` or the horizon].

        If any ends early, "mask" marks the real steps, and the others repeat the last with no reward.
        """
        steps = min(steps or self.horizon, self.horizon)
        played = self._play(steps, policy, goes_on=torch.any)
        if self.live.all():
            return played
        done = played["next", "done"][..., 0]
        last = (done.cumsum(1) == 0).sum(1, keepdim=True)
        time = torch.arange(steps, device=self.device)
        played.names = None
        padded = played[torch.arange(len(last), device=self.device).unsqueeze(1), time.minimum(last)]
        padded["mask"] = time <= last
        padded["next", "reward"] *= padded["mask"].unsqueeze(-1)
        return padded.refine_names(None, "time")

    def _play(self, steps: int, policy: Policy | None, goes_on: Callable[[Tensor], Tensor]) -> TensorDictBase:
        random_actions = self.action_spec.rand((steps,)) if policy is None else None
        entries = dict(self._reset().items())
        # All envs start together, so their clocks are known in advance.
        clock = self._clock(self._step_count + torch.arange(1, steps + 1, device=self.device).view(-1, 1, 1))
        before, after = [], []
        for step, ticks in enumerate(zip(*clock.values(), strict=True)):
            if policy is None:
                current, following = entries | {"action": random_actions[step]}, {}  # type: ignore[index]
            else:
                # The entries are known to fit, and checking them again would cost more than the step.
                current = dict(policy(TensorDict._new_unsafe(entries, self.batch_size, self.device)).items())
                following = dict(current.pop("next", {}).items())
            moved = self._advance(current["action"])
            result = _timed(moved, dict(zip(clock, ticks, strict=True)))
            before.append(current)
            after.append(following | result)
            if "terminated" in moved and not goes_on(self.live):
                break
            entries = current | result
            del entries["action"]
        self._step_count = self._step_count + len(before)

        outcome = _stacked(after)
        outcome["reward"] = outcome["last_reward"].clone()
        shape = (*self.batch_size, len(before))
        return TensorDict(_stacked(before) | {"next": outcome}, shape, self.device, names=[None, "time"])


def _timed(entries: Entries, clock: Entries) -> Entries:
    """A step's entries with its count, and with flags for both early ends and the end of time."""
    if "terminated" not in entries:
        return entries | clock
    truncated = entries["truncated"] | clock["truncated"]
    return clock | entries | {"truncated": truncated, "done": truncated | entries["terminated"]}


def _takes_tensordict(policy: Policy) -> bool:
    if isinstance(policy, nn.Module):
        return isinstance(policy, TensorDictModuleBase)
    return len(inspect.signature(policy).parameters) == 1


def _stacked(history: list[Entries]) -> Entries:
    # Stacking whole steps and transposing once is much quicker than interleaving small rows.
    return {
        key: torch.stack([step[key] for step in history]).transpose(0, 1).contiguous() for key in history[0]
    }
