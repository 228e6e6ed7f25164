"""Our envs for Gymnasium, as "trl_crl/PointReacher-v0" and "trl_crl/Reacher-v0"."""

from typing import Any

import gymnasium
import numpy as np
import torch
from PIL import Image, ImageDraw

from trl_crl.envs.goal import GoalEnv
from trl_crl.envs.point import PointReacher
from trl_crl.envs.reacher import Reacher
from trl_crl.envs.schedules import Schedule, rotate

PIXELS = 400
BENCHMARKS: dict[str, tuple[type[PointReacher | Reacher], int]] = {
    "point": (PointReacher, 40),
    "reacher": (Reacher, 20),
}


class ScheduledEnv(gymnasium.Env):
    """One of the paper's benchmarks, whose hidden goal follows `schedule` and then starts it again.

    The schedule defaults to the paper's, and `options` go to the batched env. A reset moves on to the next
    episode, unless the last had no steps. A reset with a seed goes back to the first, and one with
    `options={"episode": n}` jumps to that one. The last step's info has the "error".
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012  (Gymnasium's own attribute)

    def __init__(
        self, benchmark: str, schedule: Schedule | None = None, render_mode: str | None = None, **options: Any
    ) -> None:
        kind, tasks = BENCHMARKS[benchmark]
        self._env: GoalEnv = kind(1, **options)
        self.schedule = schedule or rotate(self._env.goal_radius, tasks, 100)
        self.render_mode, self.episode, self._steps = render_mode, 0, 0
        self._observation = self._env.reset()["observation"]
        shape, dtype = self._observation.shape[1:], self._observation.numpy().dtype.type
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape, dtype)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), dtype)

    @property
    def task(self) -> int:
        """The number of the present task, for logging."""
        return self.schedule.task(self.episode % self.schedule.episodes)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.rng = self.np_random
        following = self.episode + (self._steps > 0) if seed is None else 0
        self.episode, self._steps = (options or {}).get("episode", following), 0
        self._env.set_task(self.schedule.goal(self.episode % self.schedule.episodes))
        self._observation = self._env._reset()["observation"]
        return self._observation[0].numpy().copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        entries = self._env._advance(torch.tensor(np.asarray(action)[None]))
        self._observation, self._steps = entries["observation"], self._steps + 1
        truncated = self._steps >= self._env.horizon
        info = {"error": float(self._env.error(self._observation))} if truncated else {}
        return self._observation.numpy()[0].copy(), float(entries["last_reward"]), False, truncated, info

    def render(self) -> Any:
        """The body and its goal, from above. It needs no display and no OpenGL."""
        if self.render_mode is None:
            return None
        env = self._env

        def pixels(points: torch.Tensor) -> list[tuple[float, float]]:
            scaled = points / (2.2 * env.reach[1])
            return [(PIXELS * (0.5 + x), PIXELS * (0.5 - y)) for x, y in scaled.tolist()]

        image = Image.new("RGB", (PIXELS, PIXELS), "white")
        pen, body = ImageDraw.Draw(image), pixels(env.skeleton(self._observation[0]))
        pen.circle((PIXELS / 2, PIXELS / 2), PIXELS / 2.2, outline="lightgrey")
        pen.circle(pixels(env._goal)[0], 9, fill="#D55E00")
        pen.line(body, fill="#0072B2", width=7, joint="curve")
        pen.circle(body[-1], 6, fill="black")
        return np.array(image)
