"""What a settings file can derive, as `${trl_crl.NAME:arguments}`."""

import importlib
import math
from contextlib import suppress
from typing import Any

import gymnasium
from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf


def on_gpu(device: str, yes: Any, no: Any) -> Any:
    return yes if "cuda" in str(device).lower() else no


def product(*factors: float) -> int:
    return math.ceil(round(math.prod(factors), 6))


def unless(given: Any, value: Any) -> Any:
    """`value` if `given` is null, and otherwise null."""
    return value if given is None else None


def discount(horizon: int) -> float:
    """Looks a fifth of an episode ahead, as in TD-MPC2, and from 10 to 100 steps."""
    return round(1 - 1 / min(max(horizon / 5, 10), 100), 4)


def time_limit(_parent_: DictConfig) -> int:
    """That of the Gymnasium env which the section names."""
    name, setter = _parent_.get("id"), str(_parent_.get("set_task"))
    if name is not None and name not in gymnasium.registry:
        # It may register the env. Any fault is told when that is built.
        with suppress(ImportError, ValueError):
            importlib.import_module(setter.rpartition(".")[0])
    if limit := getattr(gymnasium.registry.get(name), "max_episode_steps", None):
        return limit
    raise ValueError("env.horizon is missing, and env.id names no Gymnasium env with a time limit")


def shortest_task(_root_: DictConfig) -> int:
    """The env steps of the task that has the fewest, if no episode ends early."""
    steps, episodes = _root_.schedule.steps_per_task, _root_.schedule.episodes_per_task
    least = min(budget) if OmegaConf.is_list(budget := steps or episodes) else budget
    return least if steps else least * _root_.env.horizon * _root_.env.episodes_per_trial


def register() -> None:
    setup_globals()
    for resolver in (on_gpu, product, unless, discount, time_limit, shortest_task):
        OmegaConf.register_new_resolver(f"trl_crl.{resolver.__name__}", resolver, replace=True)
