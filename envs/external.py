"""Any Gymnasium or TorchRL env with continuous actions, as a batch of envs with a hidden task."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor
from torchrl.envs import EnvBase

from trl_crl.envs.adapters import Adapter, GymnasiumAdapter, TorchRLAdapter
from trl_crl.envs.base import TaskEnv


class External(TaskEnv):
    """Copies of the Gymnasium env `id`, or of the Gymnasium or TorchRL env that `make` returns.

    Either gets `options`. A `make` that takes `num_envs` is called once, for a batched TorchRL env.
    `set_task(env, goal)` is called before each reset. Observations are flattened, without the keys in `hide`,
    and actions in [-1, 1] are stretched to the env's own range.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        set_task: Callable,
        horizon: int,
        id: str | None = None,
        make: Callable | None = None,
        options: dict[str, Any] | None = None,
        hide: Sequence[str] = (),
        task_size: int = 1,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        if (id is None) == (make is None):
            raise ValueError("id (a Gymnasium id) or make (a function that returns an env): give just one")
        factory = functools.partial(make or _registered(str(id), horizon), **(options or {}))
        batched = "num_envs" in inspect.signature(factory).parameters
        try:
            envs = [factory(num_envs=num_envs)] if batched else [factory() for _ in range(num_envs)]
        except (gymnasium.error.Error, TypeError) as error:
            raise ValueError(f"{'make' if make else 'id'} failed: {str(error).rstrip('.')}") from error
        try:
            adapters = [
                _adapter(env, functools.partial(_try_task, set_task), hide, num_envs // len(envs))
                for env in envs
            ]
        except ValueError as error:
            raise ValueError(f"{'make' if make else f'id={id}'} cannot be trained: {error}") from None
        low, high = adapters[0].low, adapters[0].high
        super().__init__(
            num_envs,
            observation_size=adapters[0].observation_size,
            action_size=len(low),
            first_goal=[0.0] * task_size,
            horizon=horizon,
            reveal_task=reveal_task,
            dtype=dtype,
            device=device,
        )
        self._adapters, self._low, self._high = adapters, low, high
        # Each adapter serves one row of the batch, or all of them.
        self._rows: Sequence[Any] = [slice(None)] if batched else range(num_envs)
        self._observations = np.zeros((num_envs, adapters[0].observation_size))

    def _restart(self, chosen: Tensor) -> Tensor:
        wanted, goals = chosen[:, 0].cpu().numpy(), self._goal.cpu().double().numpy()
        for adapter, rows in zip(self._adapters, self._rows, strict=True):
            if wanted[rows].any():
                first = adapter.restart(goals[rows].copy(), int(self.rng.integers(2**31)), wanted[rows])
                self._observations[rows] = np.where(wanted[rows, None], first, self._observations[rows])
        return self._goal.new_tensor(self._observations)

    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        share = (action.cpu().numpy() + 1) / 2
        controls = np.clip(self._low + share * (self._high - self._low), self._low, self._high)
        live = self.live[:, 0].cpu().numpy()
        reward, (terminated, truncated) = np.zeros(len(live)), np.zeros((2, len(live)), bool)
        for adapter, rows in zip(self._adapters, self._rows, strict=True):
            if live[rows].any():
                outcome = adapter.step(controls[rows], live[rows])
                self._observations[rows], reward[rows], terminated[rows], truncated[rows] = outcome
        flags = (torch.from_numpy(end[:, None]).to(self.device) for end in (terminated, truncated))
        return goal.new_tensor(self._observations), goal.new_tensor(reward[:, None]), *flags

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            for adapter in self._adapters:
                adapter.env.close()
        super().close(raise_if_closed=raise_if_closed)


def _registered(id: str, horizon: int) -> Callable[..., gymnasium.Env]:
    if ":" in id:  # Gymnasium would import the module before it, past the check on stored configs.
        raise ValueError(f"id={id} must not name a module: import that in the module of set_task")
    return functools.partial(gymnasium.make, id, max_episode_steps=horizon)


def _try_task(set_task: Callable, env: Any, goal: Any) -> None:
    try:
        set_task(env, goal)
    except Exception as error:
        raise ValueError(f"set_task failed on the task {goal.tolist()}: {error!r}") from error


def _adapter(env: Any, set_task: Callable, hide: Sequence[str], size: int) -> Adapter:
    if isinstance(env, EnvBase):
        return TorchRLAdapter(env, set_task, hide, size)
    if isinstance(env, gymnasium.Env) and size == 1:
        return GymnasiumAdapter(env, set_task, hide)
    raise ValueError(f"it must be a single Gymnasium env or a TorchRL env, not {type(env).__name__}")
