"""One view, in flat arrays, of Gymnasium's envs and TorchRL's."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import gymnasium
import mujoco
import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, NonTensor, OneHot, TensorSpec
from torchrl.envs import EnvBase, TransformedEnv

from trl_crl.envs.boundary import Fault
from trl_crl.envs.models import DIVERGED, DIVERGENCES

NUMBERS = float, int, np.floating, np.integer, np.bool_
ACTIONS = "its actions must be continuous or one discrete choice"
OLD_API = "as in Gymnasium (the old Gym API is not supported; the package shimmy converts it)"
OLD_STEP = f"step must return (observation, reward, terminated, truncated, info), {OLD_API}"


class Adapter(Protocol):
    """Arrays have a leading batch dimension if the env has. Building one refuses what cannot be trained."""

    env: Any
    observation_size: int
    action_size: int
    discrete: bool
    bounds: tuple[np.ndarray, np.ndarray]

    def set_task(self, goal: np.ndarray) -> None: ...

    def restart(self, seed: int, chosen: np.ndarray) -> np.ndarray: ...

    def observe(self, observation: Any) -> np.ndarray: ...

    def control(self, action: np.ndarray) -> Any:
        """An action in `bounds`, or a one-hot one, in the env's own form."""

    def step(self, action: np.ndarray, live: np.ndarray) -> tuple[Any, ...]:
        """From an action in `bounds`, or a one-hot one: the observation, reward, terminated and truncated."""

    def info(self) -> dict[str, float]:
        """The numbers in the last step's `info`, but for "success", which is the episode's highest."""


class GymnasiumAdapter:
    def __init__(self, env: gymnasium.Env, set_task: Callable, hide: Sequence[str]) -> None:
        if not all(hasattr(env, name) for name in ("action_space", "observation_space")):
            raise ValueError("it needs an action_space and an observation_space")
        actions, space = env.action_space, env.observation_space
        self.discrete = isinstance(actions, spaces.Discrete)
        if isinstance(actions, spaces.Box) and np.issubdtype(actions.dtype, np.floating):
            self.bounds = _finite_range(actions.low, actions.high)
        elif not self.discrete:
            raise ValueError(f"{ACTIONS} (a Box of floats, or Discrete), and these are {actions}")
        self.env, self._set_task, self.action_size = env, set_task, spaces.flatdim(actions)
        self._actions: Any = actions
        named = space.spaces if isinstance(space, spaces.Dict) else {}
        shown = _shown(named, hide)
        self._space = spaces.Dict({key: named[key] for key in shown}) if named else space
        for name, part in _leaves("observation", self._space):
            if not part.is_np_flattenable:
                raise ValueError(f"{name} has no fixed size: it is {part}")
            _refuse_image(name, part.shape or (), part.dtype == np.uint8)
        self.observation_size = spaces.flatdim(self._space)
        self._info: Any = {}
        self._successes: list[Any] = []

    def set_task(self, goal: np.ndarray) -> None:
        self._set_task(self.env, goal)

    def restart(self, seed: int, chosen: np.ndarray) -> np.ndarray:
        try:
            outcome = self.env.reset(seed=seed)
        except TypeError as error:
            if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
                raise Fault(f"reset must take seed and options, {OLD_API}") from None
            raise
        if not (isinstance(outcome, tuple | list) and len(outcome) == 2 and isinstance(outcome[1], dict)):
            raise Fault(f"reset must return (observation, info), {OLD_API}")
        self._warnings, self._info, self._successes = _mujoco_warnings(self.env), {}, []
        return self.observe(outcome[0])

    def control(self, action: np.ndarray) -> Any:
        space = self._actions
        if self.discrete:
            return int(space.start + action.argmax())
        return action.astype(space.dtype).reshape(space.shape)

    def step(self, action: np.ndarray, live: np.ndarray) -> tuple[Any, ...]:
        try:
            outcome = self.env.step(self.control(action))
        except ValueError as error:
            if "expected 5, got 4" in str(error):  # A wrapper met the old API first.
                raise Fault(OLD_STEP) from None
            raise
        if not (isinstance(outcome, tuple | list) and len(outcome) == 5):
            raise Fault(OLD_STEP)
        if self._warnings is not None and np.count_nonzero(self._warnings):
            raise Fault(DIVERGED)
        self._info = outcome[4] if isinstance(outcome[4], dict) else {}
        if isinstance(success := self._info.get("success"), NUMBERS):
            self._successes.append(success)
        return self.observe(outcome[0]), *map(
            _number, ("reward", "terminated", "truncated"), outcome[1:4], strict=True
        )

    def info(self) -> dict[str, float]:
        latest = self._info | ({"success": max(self._successes)} if self._successes else {})
        return {str(key): float(value) for key, value in latest.items() if isinstance(value, NUMBERS)}

    def observe(self, observation: Any) -> np.ndarray:
        try:
            return _flattened(self._space, observation)
        except (TypeError, ValueError, LookupError) as error:
            raise Fault(f"its observation does not fit its observation_space: {error!r}") from None


class TorchRLAdapter:
    def __init__(self, env: EnvBase, set_task: Callable, hide: Sequence[str], size: int) -> None:
        if env.batch_size.numel() != size:
            raise ValueError(f"it has a batch size of {list(env.batch_size)}; let make take and use num_envs")
        if len(env.action_keys) != 1 or len(env.reward_keys) != 1:
            raise ValueError(f"it needs one action and one reward, not {env.action_keys + env.reward_keys}")
        self._actions = actions = env.full_action_spec_unbatched[env.action_key]
        self.action_size, self.discrete = describe_actions(actions)
        self.env, self._set_task, self._size = env, set_task, size
        if not self.discrete:
            bounded = isinstance(actions, Bounded)
            bounds = (actions.low.cpu(), actions.high.cpu()) if bounded else (-np.inf, np.inf)
            self.bounds = _finite_range(*map(np.asarray, bounds))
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
        self.next_seed: int | None = None

    def set_task(self, goal: np.ndarray) -> None:
        dtype = torch.get_default_dtype() if self.discrete else self._actions.dtype
        self._set_task(self.env, torch.as_tensor(goal, dtype=dtype, device=self.env.device))

    def restart(self, seed: int, chosen: np.ndarray) -> np.ndarray:
        env = self.env
        if chosen.all():
            self.next_seed = env.set_seed(seed)
            self._current = env.reset()
        else:
            self._current = env.reset(self._current.set("_reset", self._flags(chosen).unsqueeze(-1)))
        self._warnings = _mujoco_warnings(env)
        return self.observe(self._current)

    def control(self, action: np.ndarray) -> Any:
        return encode_action(torch.as_tensor(action), self._actions, self.env)

    def step(self, action: np.ndarray, live: np.ndarray) -> tuple[Any, ...]:
        env = self.env
        self._current[env.action_key] = self.control(action)
        if not live.all():
            self._current["_step"] = self._flags(live)
        stepped = env.step(self._current)
        self._current, after = env.step_mdp(stepped).exclude("_step"), stepped["next"]
        if self._warnings is not None and np.count_nonzero(self._warnings):
            raise Fault(DIVERGED)
        reward, terminated, done = (
            self._array(key, after[key], 1).reshape(live.shape)
            for key in (env.reward_key, "terminated", "done")
        )
        return self.observe(after), reward, terminated, np.where(terminated, 0, done)

    def info(self) -> dict[str, float]:
        return {}

    def _flags(self, chosen: np.ndarray) -> torch.Tensor:
        return torch.tensor(chosen, device=self.env.device).reshape(self.env.batch_size)

    def observe(self, observation: TensorDictBase) -> np.ndarray:
        parts = []
        for key, spec in self._specs:
            value = spec.to_one_hot(observation[key]) if _classes(spec) > 1 else observation[key]
            parts.append(self._array(key, value, math.prod(spec.shape) * _classes(spec)))
        return np.concatenate(parts, -1)

    def _array(self, key: Any, value: torch.Tensor, width: int) -> np.ndarray:
        if value.numel() != self._size * width:
            raise Fault(f"its {key} must have {width} entries for each env, not shape {list(value.shape)}")
        return value.detach().cpu().double().numpy().reshape(self._size, width)


def describe_actions(spec: TensorSpec) -> tuple[int, bool]:
    """The width of our action for one env's `spec`, and whether it is a one-hot choice."""
    entries = math.prod(spec.shape)
    if (type(spec) is Categorical and entries == 1) or (type(spec) is OneHot and entries == spec.n):
        return spec.n, True
    if spec.dtype.is_floating_point and spec.domain == "continuous":
        return entries, False
    raise ValueError(f"{ACTIONS}, and these are {type(spec).__name__} of shape {list(spec.shape)}")


def encode_action(action: torch.Tensor, spec: TensorSpec, env: EnvBase) -> torch.Tensor:
    """Our `action`, in the form that `env` takes. `spec` is that of one env."""
    if isinstance(spec, Categorical):
        action = action.argmax(-1)
    elif isinstance(spec, OneHot):
        action = torch.nn.functional.one_hot(action.argmax(-1), spec.n)
    return action.to(env.device, spec.dtype).reshape(env.batch_size + spec.shape)


def layers(env: Any) -> list[Any]:
    """An env's wrappers from the outermost, and last the env itself."""
    if isinstance(env, TransformedEnv):
        return [env, *layers(env.base_env)]
    inner = env.env if isinstance(env, gymnasium.Wrapper) else vars(env).get("_env")
    return [env, *layers(inner)] if isinstance(inner, gymnasium.Env | gymnasium.vector.VectorEnv) else [env]


def _mujoco_warnings(env: Any) -> np.ndarray | None:
    """A live view of how often the env has diverged, if it runs on MuJoCo."""
    data = vars(layers(env)[-1]).get("data")
    return data.warning.number[DIVERGENCES] if isinstance(data, mujoco.MjData) else None


def _flattened(space: spaces.Space, value: Any) -> np.ndarray:
    """As `spaces.flatten`, which would round to a Box's type and take any number of entries."""
    if isinstance(space, spaces.Box):
        flat = np.asarray(value, float).ravel()
        if flat.size != space.low.size:
            raise ValueError(f"it has shape {list(np.shape(value))} in place of {list(space.shape)}")
        return flat
    if isinstance(space, spaces.Dict):
        return np.concatenate([_flattened(part, value[key]) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return np.concatenate([_flattened(*pair) for pair in zip(space.spaces, value, strict=True)])
    if isinstance(space, spaces.Discrete) and not space.start <= value < space.start + space.n:
        raise ValueError(f"{value} is not in {space}")
    return np.asarray(spaces.flatten(space, value))


def _number(name: str, value: Any) -> Any:
    if isinstance(value, NUMBERS):
        return value
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except TypeError, ValueError, RuntimeError:
        raise Fault(f"its {name} must be one number, not {value!r}") from None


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
