"""Short names that tell configs apart."""

import re
from collections.abc import Sequence

from trl_crl.report.runs import Settings, one_line

WORLD = ("env.", "noise.")
# Between two methods, only a difference in these is named. Any other is part of how each is tuned.
PROBLEM = (*WORLD, "schedule.")


def differing_keys(configs: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({config.get(key) for config in configs}) > 1]


def method(config: Settings) -> str:
    """The agent's name, and those of its mitigations."""
    added = [str(value) for key, value in config.items() if re.fullmatch(r"mitigation\.[^.]+\.name", key)]
    return " + ".join([config["agent.name"], *sorted(set(added) - {config["agent.name"]})])


def short_labels(configs: Sequence[Settings]) -> list[str]:
    """For each config, its method and the fewest settings that set it apart."""
    differing = [key for key in differing_keys(configs) if key != "told"]
    shared = _telling_keys(configs, [key for key in differing if key.startswith(PROBLEM)])
    own = {
        agent: _telling_keys(
            [config for config in configs if method(config) == agent],
            [key for key in differing if not key.startswith(PROBLEM)],
        )
        for agent in set(map(method, configs))
    }
    all_keys = {key for config in configs for key in config}
    short = {key: _shorten(key, all_keys) for key in differing}
    labels = []
    for config in configs:
        agent = method(config)
        words = [agent, *(f"{short[key]}={config[key]}" for key in own[agent] + shared if key in config)]
        if config.get("agent.sees_task"):
            words.append("(given the task)")
        if "told" in config or any(config[key] for key in config if key.endswith(".sees_boundaries")):
            words.append(f"(told the {config.get('told', 'boundaries')})")
        labels.append(one_line(" ".join(words)))
    return labels


def _telling_keys(configs: Sequence[Settings], keys: list[str]) -> list[str]:
    """Keep each key that splits the configs further. Names go first, since they imply other settings."""
    kept: list[str] = []
    kinds = 1
    for key in sorted(keys, key=lambda key: (not key.endswith(".name"), key.endswith("._target_"))):
        split = len({tuple(config.get(name) for name in (*kept, key)) for config in configs})
        if split > kinds:
            kept.append(key)
            kinds = split
    return kept


def _shorten(key: str, all_keys: set[str]) -> str:
    parent, _, leaf = key.rpartition(".")
    if parent and leaf == "name":
        return parent
    return leaf if sum(other.rpartition(".")[2] == leaf for other in all_keys) == 1 else key
