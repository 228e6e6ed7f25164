"""The tasks of Meta-World (Yu et al., 2019), for `EnvSequence`."""

import difflib
from typing import Any

import gymnasium

from trl_crl.errors import ConfigError


def metaworld(name: str) -> gymnasium.Env:
    """The task of that name, such as window-close. Each reset draws a goal, which the observation shows."""
    try:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE as known
    except ModuleNotFoundError:
        raise ConfigError(
            "env=metaworld needs that package, without the older MuJoCo that it asks for. "
            "Run `make install-metaworld`, or `pip install --no-deps metaworld==3.1.2`."
        ) from None
    kinds = {key.removesuffix("-v3-goal-observable"): kind for key, kind in known.items()}
    if (kind := kinds.get(name.removesuffix("-v3"))) is None:
        nearest = ", ".join(difflib.get_close_matches(name, kinds, cutoff=0))
        raise ConfigError(f"schedule.tasks: Meta-World has no task {name}. The nearest are {nearest}.")
    return _Seeded(kind(seed=0))


class _Seeded(gymnasium.Wrapper):
    """Meta-World's own `reset` ignores its seed, and by default keeps one goal for good."""

    env: Any

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._reset_model, env.reset_model, env.seeded_rand_vec = env.reset_model, self._place, True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.env.seed(seed)
        self.env._freeze_rand_vec = False
        return self.env.reset()

    def _place(self) -> Any:
        # A reset calls this twice, and some tasks observe where the first call put things. Both get one goal.
        observation = self._reset_model()
        self.env._freeze_rand_vec = True
        return observation
