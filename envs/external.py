"""Any Gymnasium or TorchRL env, as a batch of envs with a hidden task."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv

from trl_crl.envs.adapters import Adapter, GymnasiumAdapter, TorchRLAdapter, layers
from trl_crl.envs.base import TaskEnv
from trl_crl.envs.boundary import check_finite
from trl_crl.envs.crew import Crew
from trl_crl.envs.tasks import Tasks
from trl_crl.errors import ConfigError
from trl_crl.randomness import seeded
from trl_crl.signatures import parameters_of


class External(TaskEnv, trusted=True):
    """Copies of the Gymnasium env `id`, or of the Gymnasium or TorchRL env that `make` returns.

    Either gets `options`. A `make` that takes `num_envs` is called once, for a batched TorchRL env.
    `set_task(env, goal)` is called before each reset, with the name or dict if `listed` has those.
    Observations are flattened, without the keys in `hide`,
    and actions in [-1, 1] are stretched to the env's own range. An env with one discrete choice is sent the
    largest entry of a one-hot action. Copies of a Gymnasium env can be shared among several `processes`.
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
        listed: Tasks | None = None,
        processes: int = 1,
        reveal_task: bool = False,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        if num_envs < 1:
            raise ValueError(f"num_envs must be at least 1, not {num_envs}")
        if (id is None) == (make is None):
            raise ValueError("id (a Gymnasium id) or make (a function that returns an env): give just one")
        factory = functools.partial(make or registered(str(id), horizon), **(options or {}))
        batched = "num_envs" in parameters_of(factory)
        envs: list[Any] = []
        with ExitStack() as unless_built:
            unless_built.callback(_close, envs)
            try:
                for _ in range(1 if batched else num_envs):
                    # Copies must be alike, even if their constructor draws from the global generators.
                    with seeded(torch.initial_seed()):
                        envs.append(factory(num_envs=num_envs) if batched else factory())
            except (gymnasium.error.Error, TypeError) as error:
                raise ValueError(f"{'make' if make else 'id'} failed: {str(error).rstrip('.')}") from error
            try:
                set_task = functools.partial(_try_task, set_task, listed or Tasks())
                adapters = [_adapter(env, set_task, hide, num_envs // len(envs)) for env in envs]
                if len(envs) > 1 and layers(envs[0])[-1] is layers(envs[1])[-1]:
                    raise ValueError("it must return a new env at each call")
            except ValueError as error:
                raise ValueError(f"{'make' if make else f'id={id}'} cannot be trained: {error}") from None
            first = adapters[0]
            super().__init__(
                num_envs,
                observation_size=first.observation_size,
                action_size=first.action_size,
                first_goal=[0.0] * task_size,
                horizon=horizon,
                discrete=first.discrete,
                reveal_task=reveal_task,
                dtype=dtype,
                device=device,
            )
            unless_built.pop_all()
        core = layers(first.env)[-1]
        self.adapters, self.is_closed, self._name = adapters, False, id or type(core).__name__
        self.holds_copies = not batched or isinstance(
            core, SerialEnv | ParallelEnv | gymnasium.vector.VectorEnv
        )
        # Each adapter serves one row of the batch, or all of them.
        self._rows: Sequence[Any] = [slice(None)] if batched else range(num_envs)
        self._observations = np.zeros((num_envs, first.observation_size))
        self._chains_seeds, self._next_seed = batched, None
        self._crew = Crew(adapters, processes if isinstance(first, GymnasiumAdapter) else 1)

    @property
    def runs_outside_code(self) -> bool:
        return True

    def read_observation(self, observation: Any) -> np.ndarray:
        return self.adapters[0].observe(observation)

    def write_action(self, action: np.ndarray) -> Any:
        return self.adapters[0].control(self._stretched(action))

    def info(self) -> dict[str, Tensor]:
        found = self._crew.call("info", dict.fromkeys(range(len(self.adapters)), ()))
        each = [found[row] for row in sorted(found)]
        keys = dict.fromkeys(key for own in each for key in own)
        return {
            key: torch.tensor([own.get(key, math.nan) for own in each], dtype=torch.float64) for key in keys
        }

    def _stretched(self, actions: np.ndarray) -> np.ndarray:
        if self.discrete:
            return actions
        low, high = self.adapters[0].bounds
        return (low + (actions + 1) / 2 * (high - low)).clip(low, high)

    def _label(self) -> str:
        return self._name

    def _set_seed(self, seed: int | None) -> None:
        super()._set_seed(seed)
        self._next_seed = None

    def _restart(self, chosen: Tensor) -> Tensor:
        wanted, goals = chosen[:, 0].cpu().numpy(), self._goal.cpu().double().numpy()
        due = {place: rows for place, rows in enumerate(self._rows) if wanted[rows].any()}
        self._crew.call("set_task", {place: [goals[rows].copy()] for place, rows in due.items()})
        calls = {
            place: [self._next_seed or int(self.rng.integers(2**31)), wanted[rows]]
            for place, rows in due.items()
        }
        for place, first in self._crew.call("restart", calls).items():
            rows = due[place]
            self._observations[rows] = np.where(wanted[rows, None], first, self._observations[rows])
        if self._chains_seeds and due:
            # TorchRL seeds a batch along a chain. Going on along it makes two turns equal one batch.
            self._next_seed = self.adapters[0].next_seed  # type: ignore[attr-defined]
        return self._checked(observation=self._observations)[0]

    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        actions, live = action.cpu().numpy(), self.live[:, 0].cpu().numpy()
        if not math.isfinite(actions.sum()):
            check_finite({"policy's action": action}, self.live)
        actions = self._stretched(actions)
        reward, terminated, truncated = outcome = np.zeros((3, len(live)))
        calls = {
            place: (actions[rows], live[rows])
            for place, rows in enumerate(self._rows)
            if np.count_nonzero(live[rows])
        }
        for place, stepped in self._crew.call("step", calls).items():
            rows = self._rows[place]
            self._observations[rows], reward[rows], terminated[rows], truncated[rows] = stepped
        columns = dict(zip(("reward", "terminated", "truncated"), outcome[..., None], strict=True))
        observation, rewards, *ends = self._checked(observation=self._observations, **columns)
        return observation, rewards, *map(Tensor.bool, ends)

    def _checked(self, **arrays: np.ndarray) -> list[Tensor]:
        """Copies of finite arrays. NumPy checks small ones in a fraction of the time that `TaskEnv` takes."""
        tensors = [torch.from_numpy(array).to(self._goal, copy=True) for array in arrays.values()]
        if not np.abs(np.concatenate([*arrays.values()], -1)).max() <= torch.finfo(self._goal.dtype).max:
            check_finite(dict(zip(arrays, tensors, strict=True)))
        return tensors

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            super().close(raise_if_closed=raise_if_closed)
            self._crew.close()
            _close([adapter.env for adapter in self.adapters])


def keep_task(env: Any, task: Any) -> None:
    """The `set_task` of an env that has only one."""


def _close(envs: Sequence[Any]) -> None:
    """Close them all, even if one fails to."""
    with ExitStack() as closing:
        for env in envs:
            if isinstance(env, EnvBase):
                closing.callback(env.close, raise_if_closed=False)
            elif hasattr(env, "close"):
                closing.callback(env.close)


def registered(id: str, horizon: int) -> Callable[..., gymnasium.Env]:
    if ":" in id:  # Gymnasium would import the module before it, past the check on stored configs.
        raise ValueError(f"id={id} must not name a module: import that in the module of set_task")
    return functools.partial(gymnasium.make, id, max_episode_steps=horizon)


def _try_task(set_task: Callable, listed: Tasks, env: Any, goal: Any) -> None:
    shown = goal.tolist()
    try:
        if listed.named:
            shown = goal = list(map(listed.task, shown)) if goal.ndim == 2 else listed.task(shown)
        set_task(env, goal)
    except Exception as error:
        raise ConfigError(f"env.set_task failed on the task {shown}: {error!r}.") from error


def _adapter(env: Any, set_task: Callable, hide: Sequence[str], size: int) -> Adapter:
    if isinstance(env, EnvBase):
        return TorchRLAdapter(env, set_task, hide, size)
    if isinstance(env, gymnasium.Env) and size == 1:
        return GymnasiumAdapter(env, set_task, hide)
    raise ValueError(f"it must be a single Gymnasium env or a TorchRL env, not {type(env).__name__}")
