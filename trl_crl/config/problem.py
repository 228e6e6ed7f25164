"""Builds the problem that a config describes: its envs, its tasks and their order."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torchrl.envs import EnvBase

from trl_crl.config.parts import blaming, build, locate
from trl_crl.config.schema import Config
from trl_crl.envs import Noisy, Schedule, TaskEnv, Trials, as_task_env
from trl_crl.envs.tasks import Tasks, drawn
from trl_crl.errors import ConfigError
from trl_crl.randomness import seeded
from trl_crl.training import Clock

STREAMS = ("weights", "training", "diagnostics", "schedule", "mitigation", "envs", "evaluation", "parts")


def stream_seed(config: Config, stream: str) -> int:
    return int(np.random.SeedSequence([config.seed, STREAMS.index(stream)]).generate_state(1)[0])


def sizes(env: TaskEnv) -> tuple[int, int]:
    """The widths of an observation and of an action."""
    return env.observation_spec["observation"].shape[-1], env.action_spec.shape[-1]


def make_env(config: Config, num_envs: int) -> TaskEnv:
    supplied = {"reveal_task": config.agent.sees_task, "device": config.device, "compile": config.compile}
    task_size = make_schedule(config).goals.shape[-1]
    with seeded(stream_seed(config, "envs")):
        built = build(
            config.env, "env", num_envs=num_envs, task_size=task_size, listed=listed_tasks(config), **supplied
        )
    with ExitStack() as unless_sound:
        if isinstance(built, EnvBase | gymnasium.Env):
            unless_sound.callback(built.close)
        env = as_task_env(built, "env._target_ must build")
        wanted = num_envs, config.env.horizon, config.agent.sees_task
        if (env.batch_size[0], env.horizon, env.reveal_task) != wanted:
            raise ConfigError(
                f"env._target_={config.env.target} must take num_envs, horizon and reveal_task, "
                "and pass them on to TaskEnv."
            )
        if env.device.type != torch.device(config.device).type:
            env.to(config.device)
        if any(value for _, value in config.noise):
            with blaming("noise"):
                env = Noisy(env, **dict(config.noise))
        unless_sound.pop_all()
    return env if (episodes := config.env.episodes_per_trial) == 1 else Trials(env, episodes)


def make_scoring_env(config: Config, episodes: int) -> TaskEnv:
    """An env to `evaluate` that many episodes in: all at once, or in turns if each needs a simulator."""
    turns = math.ceil(episodes / getattr(locate(config.env, "env"), "most_copies", TaskEnv.most_copies))
    env = make_env(config, math.ceil(episodes / turns))
    if turns == 1 or env.holds_copies:
        return env
    env.close()
    return make_env(config, episodes)


def make_schedule(config: Config) -> Schedule:
    section, seed = config.schedule, stream_seed(config, "schedule")
    # Where the clock keeps the budget, these episodes only set how finely a drifting task moves.
    supplied: dict[str, Any] = (
        {} if isinstance(section.episodes_per_task, int) else {"episodes_per_task": 100}
    )
    tasks, listed = section.options.get("tasks"), listed_tasks(config)
    with blaming("schedule"):
        if section.between and isinstance(tasks, int):
            supplied["tasks"] = drawn(tasks, section.between, [seed, 0])
        elif section.held_out and listed.named and isinstance(tasks, list):
            # A one-hot task has an entry for each held-out one too.
            supplied["tasks"] = [listed.vector(task).tolist() for task in tasks]
    return build(section, "schedule", goal_radius=config.env.goal_radius, seed=seed, **supplied)


def held_out_goals(config: Config) -> list[torch.Tensor]:
    tasks, between = config.schedule.held_out, config.schedule.between
    if tasks and isinstance(tasks, int) and not between:
        raise ConfigError(f"schedule.held_out={tasks} must be a list of tasks, or needs schedule.between.")
    with blaming("schedule"):
        if isinstance(tasks, int):
            tasks = drawn(tasks, between, [stream_seed(config, "schedule"), 1]) if between else []
        return [torch.from_numpy(listed_tasks(config).vector(task)) for task in tasks]


def make_clock(config: Config, schedule: Schedule) -> Clock:
    episodes = config.schedule.episodes_per_task
    # A schedule of the user's own may have its own count.
    if not (episodes or config.schedule.steps_per_task) and config.schedule.target.startswith("trl_crl."):
        raise ConfigError("schedule needs episodes_per_task or steps_per_task.")
    with blaming("schedule"):
        return Clock(
            schedule, config.schedule.steps_per_task, episodes if isinstance(episodes, list) else None
        )


def listed_tasks(config: Config) -> Tasks:
    groups: list[Any] = [config.schedule.options.get("tasks"), config.schedule.held_out]
    return Tasks([task for group in groups if isinstance(group, list) for task in group])


def schedule_of_run(config: Config, run_dir: Path) -> Schedule:
    """The schedule, with its tasks numbered as the run's tables have them."""
    schedule, file = make_schedule(config), run_dir / "tasks.csv"
    listed = file.read_bytes().count(b"\n") - 1 if file.is_file() else 0
    return schedule.unmerged() if listed > len(schedule.goals) else schedule


def task_scale(config: Config) -> float:
    """The typical size of a goal."""
    return (
        config.scaling.task
        or config.env.goal_radius
        or float(make_schedule(config).goals.norm(dim=-1).max())
        or 1.0
    )
