"""What writers and readers of a run directory agree on."""

from collections.abc import Mapping
from typing import Any

FORMAT = 2

# Top-level config keys that say where and how a run executes, not which experiment it is.
MACHINE_KEYS = (
    "run_dir",
    "runs_root",
    "device",
    "threads",
    "compile",
    "checkpoint_seconds",
    "logger",
    "progress",
    "report",
    "workers",
)

# Settings that a stored config may lack, with the values that their absence means.
IMPLIED: dict[str, Any] = {
    "env": {"goal_radius": None, "episodes_per_trial": 1},
    "schedule": {"episodes_per_task": None, "steps_per_task": None, "between": None, "held_out": 0},
    "noise": {"reward": 0.0, "observation": 0.0, "action": 0.0, "silent_steps": 0},
    "scaling": {"task": None},
    "start_from": {"run": None, "keep": "weights"},
    "agent": {
        "scout_steps": 0,
        "standardise": None,
        "conditioner": None,
        "encoder": {"sliding": False, "leak": 0.1},
    },
    "network": {"critics": 2},
    "algorithm": {"name": "sac", "_target_": "trl_crl.algorithms.SAC"},
    "optimiser": {"name": "adam", "_target_": "trl_crl.training.optimiser.Adam", "max_norm": None},
    "train": {"updates_per_step": None, "warmup_steps": 0, "cooldown": 0.0},
    "mitigation": {},
    "evaluation": {"episodes": 1, "within_task": 0},
}


def completed(config: Mapping[str, Any], implied: Mapping[str, Any] = IMPLIED) -> dict[str, Any]:
    """A config stored by any release, with every setting of this one."""
    whole = dict(config)
    for key, value in implied.items():
        own = whole.get(key, value)
        whole[key] = completed(own, value) if isinstance(own, Mapping) and isinstance(value, Mapping) else own
    return whole


def without_implied(config: Mapping[str, Any], implied: Mapping[str, Any] = IMPLIED) -> dict[str, Any]:
    """What names a run's directory, so that a setting which a release adds moves no run."""
    return {
        key: without_implied(value, implied[key])
        if isinstance(value, Mapping) and isinstance(implied.get(key), Mapping)
        else value
        for key, value in config.items()
        if key not in implied or value != implied[key]
    }
