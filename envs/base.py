"""What every env with a hidden task shares: specs, tasks, resets and a quick rollout."""

import random
from abc import ABCMeta, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, OneHot, Unbounded
from torchrl.envs import EnvBase

from trl_crl.envs.boundary import Fault, check_finite, conformed, conformed_flag
from trl_crl.envs.rollouts import DONE_KEYS, Entries, Policy, padded_to, play, takes_tensordict, timed
from trl_crl.errors import RunError
from trl_crl.signatures import parameters_of


class _Unwrapping(ABCMeta):
    def __call__(cls, *args: Any, _own: dict[str, Any], **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs, **_own)


class _OwnCompile(type(EnvBase), _Unwrapping):  # type: ignore[misc]
    """TorchRL's metaclass takes `compile` for itself. This carries it past, to an env that declares it."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        declared = "compile" in kwargs and any(
            "compile" in parameters_of(vars(kind)["__init__"])
            for kind in cls.__mro__
            if "__init__" in vars(kind)
        )
        own = {"compile": kwargs.pop("compile")} if declared else {}
        return super().__call__(*args, _own=own, **kwargs)


class TaskEnv(EnvBase, metaclass=_OwnCompile):
    """A batch of envs, each with its own hidden task: a vector, called its goal. Actions are in [-1, 1].

    With `discrete=True`, an action is instead a one-hot vector of floats, among `action_size` choices.
    Beside "observation", a policy gets "last_action", "last_reward" and "step_count": its own
    experience, from which it may infer the goal. Only `reveal_task=True` adds the goal, as "task".
    A subclass writes `_restart` and `_move`, and draws any random numbers from `rng`. `live` [N, 1] marks
    the envs that have not ended early, which are the only ones that `_move` has to advance.

    What a subclass is handed and what it returns are copied, shaped and checked at each step. One declared
    as `class Mine(TaskEnv, trusted=True)` is only checked for finite values, once an episode.
    """

    trusted: ClassVar[bool] = False
    # Whether each env of the batch costs a whole simulator, so that evaluations should reuse a few.
    holds_copies = False
    most_copies: ClassVar[int] = 32  # How many that is.

    def __init_subclass__(cls, trusted: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.trusted = trusted

    def __init__(
        self,
        num_envs: int,
        *,
        observation_size: int,
        action_size: int,
        first_goal: Sequence[float],
        horizon: int,
        discrete: bool = False,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        for name, count in (("num_envs", num_envs), ("horizon", horizon)):
            if count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        super().__init__(batch_size=torch.Size([num_envs]), device=device)
        self.horizon, self.reveal_task, self.task_size = horizon, reveal_task, len(first_goal)
        self.discrete, self.rng = discrete, np.random.default_rng(random.getrandbits(64))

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
        self._action_shape = shape = (num_envs, action_size)
        self.action_spec = (
            OneHot(action_size, shape, device, dtype) if discrete else Bounded(-1, 1, shape, device, dtype)
        )
        self.reward_spec = vector(1)
        flag = Categorical(2, (num_envs, 1), device, torch.bool)
        self.full_done_spec = Composite({key: flag.clone() for key in DONE_KEYS}, shape=self.batch_size)

        self._goal = torch.tensor(first_goal, dtype=dtype, device=device).repeat(num_envs, 1)
        self._next_goal = self._goal
        self._step_count = torch.zeros(num_envs, 1, dtype=torch.int64, device=device)
        self.live = torch.ones_like(self._step_count, dtype=torch.bool)
        self._last_seen = self._goal.new_zeros(num_envs, observation_size)
        self._errors_at_end = self._goal.new_zeros(num_envs, 1)

    @property
    def untransformed(self) -> TaskEnv:
        """The env beneath any transforms."""
        return self

    @property
    def runs_outside_code(self) -> bool:
        """Whether a run should screen it for faults before it trains."""
        return not self.trusted

    @abstractmethod
    def _restart(self, chosen: Tensor) -> Tensor:
        """Put the `chosen` [N, 1] envs at their start, and return every env's observation."""

    @abstractmethod
    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        """Advance the envs, and return the observation and the reward [N, 1].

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

    def read_observation(self, observation: Any) -> Any:
        """As agents see it, an observation of the single env that a user steps."""
        return observation

    def write_action(self, action: np.ndarray) -> Any:
        """An agent's action, as that env takes it."""
        return action

    def error(self, observation: Tensor) -> Tensor | None:
        """How far each env [N] is from its goal, or None if the env has no notion of distance."""
        return None

    def info(self) -> Mapping[str, Tensor]:
        """Further scores [N] of the episodes that were just played, such as "success". NaN is no value.

        They go to the tables, and never to an agent.
        """
        return {}

    def final_errors(self, episodes: TensorDictBase) -> Tensor | None:
        """The error [N] with which each of the `episodes` that were just played ended."""
        try:
            errors = self._checked_error(episodes.get(("next", "observation"))[:, -1])
            if errors is None:
                return None
            if not self.trusted:
                errors = errors.where(self.live, self._errors_at_end)
            check_finite({"error": errors})
        except Fault as fault:
            raise self._located(fault, episodes["next", "step_count"][:, -1]) from None
        return errors[:, 0]

    def to(self, device: torch.device | str) -> Self:
        """Move the specs, and every tensor that the env holds."""
        super().to(device)
        _moved(vars(self), self.device)
        return self

    def _label(self) -> str:
        return type(self).__name__

    def _located(self, fault: Fault, step_count: Tensor) -> RunError:
        step = int(step_count[fault.row]) if fault.step is None else fault.step
        task = ", ".join(f"{entry:g}" for entry in self._goal[fault.row].tolist())
        when = f"step {step}" if step else "reset (step 0)"
        return RunError(f"The env {self._label()} stopped at {when} of the task [{task}]: {fault}.")

    def _set_seed(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        chosen = torch.ones_like(self.live) if chosen is None else chosen.reshape(-1, 1)
        self._goal = torch.where(chosen, self._next_goal, self._goal)
        self._step_count, self.live = self._step_count.masked_fill(chosen, 0), self.live | chosen
        try:
            observation = self._restart(chosen) if self.trusted else self._checked_restart(chosen)
        except Fault as fault:
            raise self._located(fault, self._step_count) from None
        self._last_seen = observation.clone()
        no_action = self._goal.new_zeros(self._action_shape)
        entries = self._experience(observation, no_action, no_action[:, :1].clone())
        return TensorDict(entries | self._clock(self._step_count), self.batch_size, self.device)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        try:
            moved = self._advance(tensordict.get("action"), tensordict)
        except Fault as fault:
            raise self._located(fault, self._step_count + 1) from None
        self._step_count, self._last_seen = self._step_count + 1, moved["observation"].clone()
        entries = timed(moved, self._clock(self._step_count))
        entries["reward"] = entries["last_reward"].clone()
        return TensorDict(entries, self.batch_size, self.device)

    def _advance(self, action: Tensor, step: TensorDictBase | None = None) -> Entries:
        """`step` is all that the policy wrote, of which only transforms read more than the action."""
        if action.shape != self._action_shape:
            raise ValueError(f"action must have shape {list(self._action_shape)}, not {list(action.shape)}")
        action = action.detach().to(self._goal.dtype, copy=True)
        observation, reward, *ends = (self._move if self.trusted else self._checked_move)(action, self._goal)
        entries = self._experience(observation, action, reward)
        if ends:
            entries["terminated"] = ends[0]
            entries["truncated"] = ends[1] if len(ends) > 1 else torch.zeros_like(self.live)
            self.live = self.live & ~(entries["terminated"] | entries["truncated"])
        return entries

    def _checked_restart(self, chosen: Tensor) -> Tensor:
        observation = self._checked_observation(self._restart(chosen.clone()))
        check_finite({"observation": observation})
        return observation

    def _checked_move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        # Looking at values would stall a GPU at each step, so there the check after the episode finds them.
        looks, live = self.device.type == "cpu", self.live
        if looks:
            check_finite({"policy's action": action}, live)
        outcome = self._move(action.nan_to_num(), goal.clone())
        if not isinstance(outcome, Sequence) or not 2 <= len(outcome) <= 4:
            raise Fault("_move must return the observation, the reward, and at most terminated and truncated")
        observation = self._checked_observation(outcome[0])
        reward = conformed("reward", outcome[1], 1, goal).where(live, 0)
        ends = [conformed_flag(*named, live) for named in zip(DONE_KEYS[1:], outcome[2:], strict=False)]
        if looks:
            check_finite({"observation": observation, "reward": reward})
        self._last_seen = observation
        if ends:
            # `error` may read the env's state, which can move on after an early end.
            ending = live & (ends[0] | ends[-1])
            if (not looks or ending.any()) and (errors := self._checked_error(observation)) is not None:
                self._errors_at_end = errors.where(ending, self._errors_at_end)
        return observation, reward, *ends

    def _checked_observation(self, observation: Any) -> Tensor:
        """Envs that have ended keep their last one, whatever is returned for them."""
        last = self._last_seen
        return conformed("observation", observation, last.shape[1], last).where(self.live, last)

    def _checked_error(self, observation: Tensor) -> Tensor | None:
        errors = self.error(observation.clone())
        return None if errors is None else conformed("error", errors, 1, self._goal)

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
        needs_wrapping = policy is not None and not takes_tensordict(policy)
        if args or kwargs or needs_wrapping or max_steps < 1:
            return super().rollout(max_steps, policy, *args, **kwargs)
        return play(self, min(max_steps, self.horizon), policy, goes_on=torch.all)

    def episodes(
        self, policy: Policy | None = None, steps: int | None = None, unrecorded: Collection[str] = ()
    ) -> TensorDictBase:
        """One episode in each env, as [N, `steps` or the horizon].

        If any ends early, "mask" marks the real steps, and the others repeat the last with no reward.
        Entries named in `unrecorded` are carried from step to step, but are left out of the result.
        """
        steps = min(steps or self.horizon, self.horizon)
        played = play(self, steps, policy, torch.any, unrecorded)
        return played if self.live.all() else padded_to(played, steps)


def _moved(value: Any, device: torch.device) -> Any:
    """`value` with its tensors on `device`. Lists and dicts are changed in place."""
    if isinstance(value, Tensor | TensorDictBase):
        return value.to(device)
    if type(value) is tuple:
        return tuple(_moved(part, device) for part in value)
    if type(value) in (list, dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            value[key] = _moved(value[key], device)
    return value
