"""The checks that need no torch, and so answer at once."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from trl_crl.config.schema import Config, RoleConfig, described_keys
from trl_crl.errors import ConfigError
from trl_crl.runs.format import completed


def typed(settings: Mapping[str, Any]) -> Config:
    try:
        config = Config.model_validate(completed(settings))
    except ValidationError as error:
        raise _explained(error) from None
    _check_agreement(config)
    return config


def _explained(error: ValidationError) -> ConfigError:
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    described = described_keys()
    path = [str(step) for step in problem["loc"]]
    key, section = ".".join(path), "".join(f"{step}." for step in path[:-1])
    if problem["type"] == "extra_forbidden":
        siblings = {
            name.removeprefix(section).split(".")[0] for name in described if name.startswith(section)
        }
        return unknown_key(key, siblings or RoleConfig.model_fields)
    if path[0] == "mitigation" and problem["type"] == "missing":
        return ConfigError(f"{key} is missing. For one of ours, first choose it: mitigation={path[1]}.")
    owner = next((name for name in described if f"{key}.".startswith(f"{name}.")), None)
    key = key if owner in (None, "agent.encoders", "mitigation") else str(owner)
    stated = (
        f"{key} is missing" if problem["type"] == "missing" else f"{key}={problem['input']}: {problem['msg']}"
    )
    return ConfigError(f"{stated}." + (f"\n{owner}: {described[owner]}." if owner else ""))


def unknown_key(key: str, known: Iterable[str]) -> ConfigError:
    section, _, name = key.rpartition(".")
    known = sorted(known)
    guess = difflib.get_close_matches(name, known, 1)
    hint = f" Did you mean {guess[0]}?" if guess else ""
    return ConfigError(f"Unknown key {key}.{hint}\n{section or 'The top level'} accepts: {', '.join(known)}.")


def _check_agreement(config: Config) -> None:
    horizon, train, capacity = config.horizon, config.train, config.replay.capacity
    longest = "env.horizon" + " × env.episodes_per_trial" * (config.env.episodes_per_trial > 1)
    if config.agent.conditioner and (config.agent.encoders or config.agent.sees_task):
        raise ConfigError("agent.conditioner goes with neither agent.encoders nor agent.sees_task.")
    if config.agent.encoders:
        limited = {
            "agent.encoder.context": config.context,
            "agent.scout_steps": config.agent.scout_steps,
            "train.steps_per_sample": train.steps_per_sample,
        }
        for key, steps in limited.items():
            if steps > horizon:
                raise ConfigError(f"{key}={steps} is past the horizon: it accepts 1 to {longest}={horizon}.")
        if train.batch_size % train.steps_per_sample:
            raise ConfigError(
                f"train.batch_size={train.batch_size} must be a multiple of "
                f"train.steps_per_sample={train.steps_per_sample}."
            )
    else:
        for key in ("scout_steps", "standardise"):
            if getattr(config.agent, key):
                raise ConfigError(f"agent.{key} needs an encoder, as agent=scout has.")
    budget = config.schedule.steps_per_task
    if budget and min(budget if isinstance(budget, list) else [budget]) < train.num_envs * horizon:
        raise ConfigError(
            f"schedule.steps_per_task={budget} must be at least one round of episodes, "
            f"train.num_envs × {longest} = {train.num_envs * horizon}."
        )
    if config.replay.storage == "memmap" and config.device != "cpu":
        raise ConfigError(f"replay.storage=memmap needs device=cpu; on {config.device} it accepts memory.")
    if capacity is not None and capacity < (least := train.num_envs * horizon):
        raise ConfigError(
            f"replay.capacity={capacity} counts transitions, and must be at least "
            f"train.num_envs × {longest} = {least}."
        )
