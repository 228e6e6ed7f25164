"""What every goal-reaching env shares: specs, tasks, resets and a quick rollout."""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

Policy = Callable[[TensorDictBase], TensorDictBase]
DONE_KEYS = ("done", "terminated", "truncated")


class GoalEnv(EnvBase):
    """A batch of envs that each reach for their own hidden goal in the plane.

    Beside "observation", a policy gets "last_action", "last_reward" and "step_count": its own
    experience, from which it may infer the goal. Only `reveal_task=True` adds the goal, as "task".
    The observation's last two entries are the position that should reach the goal, and `reach` is the
    range of its distance from the centre.
    """

    def __init__(
        self,
        num_envs: int,
        *,
        observation_size: int,
        horizon: int,
        goal_radius: float,
        reach: tuple[float, float],
        reveal_task: bool,
        dtype: torch.dtype,
        device: torch.device | str,
    ) -> None:
        for name, count in (("num_envs", num_envs), ("horizon", horizon)):
            if count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        if not (goal_radius > 0 and reach[0] <= goal_radius <= reach[1]):
            raise ValueError(
                f"goal_radius must be within reach, {reach[0]:.2g} to {reach[1]:g}, not {goal_radius:g}"
            )
        super().__init__(batch_size=torch.Size([num_envs]), device=device)
        self.horizon = horizon
        self.goal_radius = goal_radius
        self.reach = reach
        self.reveal_task = reveal_task

        def vector(size: int) -> Unbounded:
            return Unbounded((num_envs, size), dtype=dtype, device=device)

        self.observation_spec = Composite(
            observation=vector(observation_size),
            last_action=vector(2),
            last_reward=vector(1),
            step_count=Bounded(0, torch.iinfo(torch.int32).max, (num_envs, 1), device, torch.int64),
            **({"task": vector(2)} if reveal_task else {}),
            shape=self.batch_size,
        )
        self.action_spec = Bounded(-1, 1, (num_envs, 2), device, dtype)
        self.reward_spec = vector(1)
        flag = Categorical(2, (num_envs, 1), device, torch.bool)
        self.full_done_spec = Composite({key: flag.clone() for key in DONE_KEYS}, shape=self.batch_size)

        self._goal = torch.tensor([goal_radius, 0.0], dtype=dtype, device=device).repeat(num_envs, 1)
        self._next_goal = self._goal
        self._step_count = torch.zeros(num_envs, 1, dtype=torch.int64, device=device)

    @abstractmethod
    def _restart(self, chosen: Tensor) -> Tensor:
        """Put the `chosen` [N, 1] envs at their start, and return every env's observation."""

    @abstractmethod
    def _move(self, action: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        """Advance every env, and return new observation and reward tensors."""

    def set_task(self, goals: Tensor) -> None:
        """Give each env a goal [N, 2], or all the same one [2]. It holds from each env's next reset."""
        goals = torch.as_tensor(goals, dtype=self._goal.dtype, device=self.device)
        if goals.shape not in (self._goal.shape, (2,)):
            raise ValueError(
                f"goals must have shape {list(self._goal.shape)} or [2], not {list(goals.shape)}"
            )
        if not goals.isfinite().all():
            raise ValueError("goals must be finite")
        self._next_goal = goals.expand_as(self._goal).clone()

    @staticmethod
    def position(observation: Tensor) -> Tensor:
        return observation[..., -2:]

    def skeleton(self, observation: Tensor) -> Tensor:
        """The points [..., P, 2] of a line that draws the body."""
        return self.position(observation).unsqueeze(-2)

    def error(self, observation: Tensor) -> Tensor:
        """Each env's distance to its goal [N], in units of the goal radius."""
        return (self.position(observation) - self._goal).norm(dim=-1) / self.goal_radius

    def _set_seed(self, seed: int | None) -> None:
        """Starts and dynamics are deterministic."""

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        if chosen is None:
            chosen = torch.ones_like(self._step_count, dtype=torch.bool)
        chosen = chosen.reshape(-1, 1)
        self._goal = torch.where(chosen, self._next_goal, self._goal)
        self._step_count = self._step_count.masked_fill(chosen, 0)
        no_action = torch.zeros_like(self._goal)
        entries = self._experience(self._restart(chosen), no_action, no_action[:, :1].clone())
        return TensorDict(entries | self._clock(self._step_count), self.batch_size, self.device)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        entries = self._advance(tensordict.get("action"))
        self._step_count = self._step_count + 1
        entries["reward"] = entries["last_reward"].clone()
        return TensorDict(entries | self._clock(self._step_count), self.batch_size, self.device)

    def _advance(self, action: Tensor) -> dict[str, Tensor]:
        if action.shape != self._goal.shape:
            raise ValueError(f"action must have shape {list(self._goal.shape)}, not {list(action.shape)}")
        action = action.detach().to(self._goal.dtype, copy=True)
        observation, reward = self._move(action, self._goal)
        return self._experience(observation, action, reward)

    def _experience(self, observation: Tensor, action: Tensor, reward: Tensor) -> dict[str, Tensor]:
        entries = {"observation": observation, "last_action": action, "last_reward": reward}
        return entries | {"task": self._goal} if self.reveal_task else entries

    def _clock(self, step_count: Tensor) -> dict[str, Tensor]:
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
        steps = min(max_steps, self.horizon)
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
            result = self._advance(current["action"])
            result.update(zip(clock, ticks, strict=True))
            before.append(current)
            after.append(following | result)
            entries = current | result
            del entries["action"]
        self._step_count = self._step_count + steps

        outcome = _stacked(after)
        outcome["reward"] = outcome["last_reward"].clone()
        shape = (*self.batch_size, steps)
        return TensorDict(_stacked(before) | {"next": outcome}, shape, self.device, names=[None, "time"])


def _takes_tensordict(policy: Policy) -> bool:
    if isinstance(policy, nn.Module):
        return isinstance(policy, TensorDictModuleBase)
    return len(inspect.signature(policy).parameters) == 1


def _stacked(history: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    # Stacking whole steps and transposing once is much quicker than interleaving small rows.
    return {
        key: torch.stack([step[key] for step in history]).transpose(0, 1).contiguous() for key in history[0]
    }
