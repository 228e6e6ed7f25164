"""One view, in flat arrays, of Gymnasium's envs and TorchRL's."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, NonTensor
from torchrl.envs import EnvBase


class Adapter(Protocol):
    """Arrays have a leading batch dimension if the env has. Building one refuses what cannot be trained."""

    env: Any
    observation_size: int
    low: np.ndarray
    high: np.ndarray

    def restart(self, goal: np.ndarray, seed: int, chosen: np.ndarray) -> np.ndarray: ...

    def step(self, action: np.ndarray, live: np.ndarray) -> tuple[Any, ...]:
        """The observation, the reward, and whether the episode terminated or was truncated."""


class GymnasiumAdapter:
    def __init__(self, env: gymnasium.Env, set_task: Callable, hide: Sequence[str]) -> None:
        actions, space = env.action_space, env.observation_space
        if not (isinstance(actions, spaces.Box) and np.issubdtype(actions.dtype, np.floating)):
            raise ValueError(f"SAC needs continuous actions in one Box, and these are {actions}")
        self.env, self._set_task, self._actions = env, set_task, actions
        self.low, self.high = _finite_range(actions.low, actions.high)
        named = space.spaces if isinstance(space, spaces.Dict) else {}
        shown = _shown(named, hide)
        self._space = spaces.Dict({key: named[key] for key in shown}) if named else space
        for name, part in _leaves("observation", self._space):
            if not part.is_np_flattenable:
                raise ValueError(f"{name} has no fixed size: it is {part}")
            _refuse_image(name, part.shape or (), part.dtype == np.uint8)
        self.observation_size = spaces.flatdim(self._space)

    def restart(self, goal: np.ndarray, seed: int, chosen: np.ndarray) -> np.ndarray:
        self._set_task(self.env, goal)
        return np.asarray(spaces.flatten(self._space, self.env.reset(seed=seed)[0]))

    def step(self, action: np.ndarray, live: np.ndarray) -> tuple[Any, ...]:
        observation, *outcome, _ = self.env.step(
            action.astype(self._actions.dtype).reshape(self._actions.shape)
        )
        return spaces.flatten(self._space, observation), *outcome


class TorchRLAdapter:
    def __init__(self, env: EnvBase, set_task: Callable, hide: Sequence[str], size: int) -> None:
        if env.batch_size.numel() != size:
            raise ValueError(f"it has a batch size of {list(env.batch_size)}; let make take and use num_envs")
        if len(env.action_keys) != 1 or len(env.reward_keys) != 1:
            raise ValueError(f"it needs one action and one reward, not {env.action_keys + env.reward_keys}")
        self._actions = actions = env.full_action_spec_unbatched[env.action_key]
        if not actions.dtype.is_floating_point or actions.domain != "continuous":
            raise ValueError(f"SAC needs continuous actions, and these are {type(actions).__name__}")
        self.env, self._set_task, self._size = env, set_task, size
        bounds = (
            (actions.low.cpu(), actions.high.cpu()) if isinstance(actions, Bounded) else (-np.inf, np.inf)
        )
        self.low, self.high = _finite_range(*map(np.asarray, bounds))
        specs = {
            key if isinstance(key, str) else ".".join(key): (key, spec)
            for key, spec in env.observation_spec_unbatched.items(True, True)
            if not isinstance(spec, NonTensor)
        }
        for name in (shown := _shown(specs, hide)):
            _refuse_image(name, specs[name][1].shape, specs[name][1].dtype == torch.uint8)
        self._specs = [specs[name] for name in shown]
        self.observation_size = sum(math.prod(spec.shape) * _classes(spec) for _, spec in self._specs)
        self._current: TensorDictBase = TensorDict()

    def restart(self, goal: np.ndarray, seed: int, chosen: np.ndarray) -> np.ndarray:
        env = self.env
        self._set_task(env, torch.as_tensor(goal, dtype=self._actions.dtype, device=env.device))
        if chosen.all():
            env.set_seed(seed)
            self._current = env.reset()
        else:
            self._current = env.reset(self._current.set("_reset", self._flags(chosen).unsqueeze(-1)))
        return self._observe(self._current)

    def step(self, action: np.ndarray, live: np.ndarray) -> tuple[Any, ...]:
        env, spec = self.env, self._actions
        control = torch.as_tensor(action, dtype=spec.dtype, device=env.device)
        self._current[env.action_key] = control.reshape(env.batch_size + spec.shape)
        if not live.all():
            self._current["_step"] = self._flags(live)
        stepped = env.step(self._current)
        self._current, after = env.step_mdp(stepped).exclude("_step"), stepped["next"]
        reward, terminated, done = (
            after[key].detach().cpu().numpy().reshape(live.shape)
            for key in (env.reward_key, "terminated", "done")
        )
        return self._observe(after), reward, terminated, done & ~terminated

    def _flags(self, chosen: np.ndarray) -> torch.Tensor:
        return torch.tensor(chosen, device=self.env.device).reshape(self.env.batch_size)

    def _observe(self, entries: TensorDictBase) -> np.ndarray:
        parts = (
            spec.to_one_hot(entries[key]) if _classes(spec) > 1 else entries[key] for key, spec in self._specs
        )
        return np.concatenate([part.detach().cpu().numpy().reshape(self._size, -1) for part in parts], -1)


def _classes(spec: Any) -> int:
    return spec.n if type(spec) is Categorical and spec.dtype != torch.bool else 1


def _finite_range(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError("its actions need finite bounds")
    return low.flatten().astype(float), high.flatten().astype(float)


def _shown(keys: Iterable[str], hide: Sequence[str]) -> list[str]:
    keys = sorted(keys)
    # A misspelt key would leave the task in plain sight.
    if unknown := set(hide) - set(keys):
        raise ValueError(f"hide has {sorted(unknown)}, but the observation's keys are {keys}")
    if hide and set(hide) == set(keys):
        raise ValueError("hide leaves nothing to observe")
    return [key for key in keys if key not in hide]


def _leaves(name: str, space: spaces.Space) -> Iterator[tuple[str, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(f"{name}.{key}", part)
    else:
        yield name, space


def _refuse_image(name: str, shape: Sequence[int], is_bytes: bool) -> None:
    if len(shape) > 1 and (is_bytes or math.prod(shape) > 1024 or len(shape) > 2):
        raise ValueError(f"{name} looks like an image, of shape {list(shape)}, and our networks read vectors")
