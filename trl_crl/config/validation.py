"""Stops a bad config before any training, in a line or two."""

import functools
import importlib.util
import json
import logging
import re
import sys
from collections.abc import Hashable, Iterable, Mapping
from contextlib import closing
from typing import Any

import torch

from trl_crl.config import builders, problem
from trl_crl.config.inheritance import check_source
from trl_crl.config.memory import check_memory
from trl_crl.config.parts import blaming, checked_options
from trl_crl.config.schema import Config, parts_of
from trl_crl.config.typed import typed
from trl_crl.envs import GoalEnv, TaskEnv
from trl_crl.errors import ConfigError
from trl_crl.evaluation.screening import screen_env

log = logging.getLogger(__name__)
# The doubt, or None, that each env which passed its screening left. A sweep's jobs mostly share one env.
_tried: dict[tuple[Any, ...], str | None] = {}


def parse(settings: Mapping[str, Any], allowed: tuple[str, ...] | None = None) -> Config:
    """Typed settings. `allowed` marks them as untrusted, and lists the outside modules they may name."""
    config = typed(settings)
    plain = config.plain()
    for key, part in parts_of(config):
        functools.reduce(dict.__getitem__, key.split("."), plain).update(checked_options(part, key, allowed))
    return typed(plain)


def validate(settings: Mapping[str, Any]) -> Config:
    """Typed settings that agree with each other and fit this machine."""
    config = parse(settings)
    if config.logger != "none" and importlib.util.find_spec(config.logger) is None:
        raise ConfigError(f"logger={config.logger} needs that package: pip install {config.logger}")
    check_device(config.device)
    check_source(config)
    with closing(problem.make_env(config, 1)) as env:
        schedule = problem.make_schedule(config)
        check_memory(config, env, schedule)
        check_goals(env, schedule.goals, "schedule.tasks: ")
        check_goals(env, held_out := problem.held_out_goals(config), "schedule.held_out: ")
        if seen := [goal.tolist() for goal in held_out if (schedule.goals == goal).all(-1).any()]:
            raise ConfigError(f"schedule.held_out: goal {seen[0]} is also one of schedule.tasks.")
        with blaming("env"):
            env.reset()
        # Constructors know their own limits.
        builders.make_exploration(config, env)
        builders.make_learner(config, builders.make_agent(config, env), 1)
    if env.runs_outside_code:
        _screen_once(config, schedule.goals)
    return config


def _screen_once(config: Config, goals: torch.Tensor) -> None:
    settings = config.plain()["env"]
    # In a notebook, a name can come to mean new code.
    paths = (value.rpartition(".") for value in settings.values() if isinstance(value, str))
    code = (getattr(sys.modules.get(module), name, None) for module, _, name in paths)
    key = (
        json.dumps([settings, goals.tolist(), config.device]),
        *(each for each in code if isinstance(each, Hashable)),
    )
    if key not in _tried:
        _tried[key] = screen_env(functools.partial(problem.make_env, config), goals)
    if doubt := _tried[key]:
        log.warning(doubt)


def check_goals(env: TaskEnv, goals: Iterable[torch.Tensor], source: str = "") -> None:
    base = env.untransformed
    for goal in goals:
        subject = f"{source}goal {goal.tolist()}"
        if len(goal) != env.task_size:
            raise ConfigError(f"{subject} has {len(goal)} entries, and this env's have {env.task_size}.")
        if isinstance(base, GoalEnv) and not base.reach[0] * 0.999 <= goal.norm() <= base.reach[1] * 1.001:
            nearest, farthest = base.reach
            raise ConfigError(f"{subject} is out of reach, {nearest:.2g} to {farthest:g} from the centre.")
        try:
            env.set_task(goal)
        except ValueError as error:
            raise ConfigError(f"{subject} is refused: {error}.") from None


def check_device(device: str) -> None:
    found = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    if re.sub("^cuda$", "cuda:0", device) not in found:
        raise ConfigError(f"device={device} is not on this machine, which has: {', '.join(found)}.")
