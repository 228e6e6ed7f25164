"""A `TaskEnv` under TorchRL's transforms, as a `TaskEnv` again."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import TransformedEnv

from trl_crl.envs.adapters import describe_actions, encode_action
from trl_crl.envs.base import Entries, TaskEnv
from trl_crl.errors import ConfigError

OWN_KEYS = ("observation", "last_action", "last_reward", "step_count")


class Transformed(TaskEnv):
    """`env` as the policy meets it, with "observation" flattened and other entries passed on as they are.

    "last_action" and "last_reward" are the policy's own action and the transformed reward, as in replay.
    "raw_observation" is from before the transforms, and so is `error`.
    """

    def __init__(self, env: TransformedEnv) -> None:
        base, specs = _beneath(env), env.observation_spec
        if (
            specs.get("observation", None) is None
            or "reward" not in env.reward_keys
            or len(env.action_keys) != 1
        ):
            raise ConfigError('An env\'s transforms must leave an "observation", a "reward" and one action.')
        actions = env.full_action_spec_unbatched[env.action_key]
        try:
            action_size, discrete = describe_actions(actions)
        except ValueError as error:
            raise ConfigError(f"The transformed env cannot be played: {error}.") from None
        super().__init__(
            base.batch_size[0],
            observation_size=specs["observation"].shape[1:].numel(),
            action_size=action_size,
            first_goal=base._goal[0].tolist(),
            horizon=base.horizon,
            discrete=discrete,
            reveal_task=base.reveal_task,
            dtype=specs["observation"].dtype
            if specs["observation"].dtype.is_floating_point
            else base._goal.dtype,
            device=env.device,
        )
        self.env, self.holds_copies, self._actions = env, base.holds_copies, actions
        self._passed = [key for key in list(specs.keys()) if key not in OWN_KEYS]
        added = {key: specs[key].clone() for key in self._passed}
        added["raw_observation"] = base.untransformed.observation_spec["observation"].clone()
        self.observation_spec = self.observation_spec.clone().update(added)
        self._next_goal, self._current = base._next_goal.to(self._goal), TensorDict()

    @property
    def untransformed(self) -> TaskEnv:
        return _beneath(self.env).untransformed

    def set_task(self, goals: Tensor | Sequence[float]) -> None:
        _beneath(self.env).set_task(goals)
        super().set_task(goals)

    def error(self, observation: Tensor) -> Tensor | None:
        """Each env's present error. It is measured beneath the transforms, so `observation` is not read."""
        base = _beneath(self.env)
        return base.error(base._last_seen.clone())

    def info(self) -> Mapping[str, Tensor]:
        return _beneath(self.env).info()

    def to(self, device: torch.device | str) -> Self:
        self.env.to(device)
        return super().to(device)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.env.close(raise_if_closed=False)

    def _label(self) -> str:
        return f"{_beneath(self.env)._label()}, under its transforms,"

    def _set_seed(self, seed: int | None) -> None:
        self.env.set_seed(seed)

    def _restart(self, chosen: Tensor) -> Tensor:
        self._current = self.env.reset(None if chosen.all() else self._current.set("_reset", chosen))
        return self._current["observation"].reshape(len(chosen), -1)

    def _advance(self, action: Tensor, step: TensorDictBase | None = None) -> Entries:
        if step is not None:  # A policy may keep its state in entries that a primer declares.
            written = [*self._passed, *(("next", key) for key in self._passed)]
            self._current.update(step.select(*written, strict=False))
        return super()._advance(action)

    def _move(self, action: Tensor, goal: Tensor) -> Sequence[Tensor]:
        env, base = self.env, _beneath(self.env)
        base.live = base.live & self.live
        stepped = env.step(self._current.set(env.action_key, encode_action(action, self._actions, env)))
        self._current, after = env.step_mdp(stepped), stepped["next"]
        truncated = after["truncated"] | (after["done"] & ~after["terminated"])
        return after["observation"].reshape(len(action), -1), after["reward"], after["terminated"], truncated

    def _experience(self, observation: Tensor, action: Tensor, reward: Tensor) -> Entries:
        passed = {key: self._current[key].clone() for key in self._passed}
        raw = {"raw_observation": self.untransformed._last_seen}
        return super()._experience(observation, action, reward) | passed | raw


def as_task_env(env: Any, demand: str = "The env must be") -> TaskEnv:
    """`env` itself, or a `Transformed` if it is a `TransformedEnv` over a `TaskEnv`."""
    if not isinstance(_beneath(env), TaskEnv):
        raise ConfigError(
            f"{demand} a trl_crl.envs.TaskEnv or a TransformedEnv over one, "
            f"not {type(_beneath(env)).__name__}. External makes one of any Gymnasium or TorchRL env."
        )
    return Transformed(env) if isinstance(env, TransformedEnv) else env


def _beneath(env: Any) -> Any:
    return _beneath(env.base_env) if isinstance(env, TransformedEnv) else env
