"""Settings as layers: each has one source, and a later one wins."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trl_crl.errors import ConfigError

# Top-level keys that hold settings for some runs only.
TABLES = ("sweep", "rows", "tuned", "derived", "encoders")
# What tells one choice of a group from another, and so never carries over.
IDENTITY = ("name", "_target_", "shape")
DELETED = object()  # The value of `~key`.


@dataclass
class Layer:
    source: str
    values: dict[str, Any]  # By dotted key.
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)
    own: set[str] = field(default_factory=set)  # Groups for which it defines a part itself.
    complete: bool = False  # A stored config, whose sections take nothing from earlier layers.

    @classmethod
    def of(cls, source: str, settings: Any) -> Layer:
        settings = as_mapping(settings, source)
        tables = {
            name: as_mapping(settings.pop(name), f"{source}: {name}") for name in TABLES if name in settings
        }
        return cls(source, dict(leaves(settings)), tables)

    def section(self, group: str) -> list[str]:
        return list(dict.fromkeys(key.split(".")[1] for key in self.values if key.startswith(f"{group}.")))

    def sets(self, key: str) -> bool:
        return any(f"{own}.".startswith(f"{key}.") or key.startswith(f"{own}.") for own in self.values)

    def before(self, later: Sequence[Layer], groups: Sequence[Layer]) -> Layer:
        """This layer, less the keys that went with a choice which a later layer replaces."""
        values, own = self.values, set(self.own)
        for group in self.choices.keys() | self.own:
            rivals = [layer for layer in later if group in layer.choices]
            if any(group in rival.own or rival.choices[group] != self.choices.get(group) for rival in rivals):
                shared = {key for layer in groups for key in layer.section(group) if key not in IDENTITY}
                lost = [key for key in self.section(group) if group in ("agent", "env") or key not in shared]
                prefixes = tuple(f"{group}.{name}." for name in lost)
                values = {key: value for key, value in values.items() if not f"{key}.".startswith(prefixes)}
                own.discard(group)
        return replace(self, values=values, own=own)


def as_mapping(settings: Any, source: str) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise ConfigError(f"{source} must hold keys and values, not {settings}.")
    return {str(key): value for key, value in (settings or {}).items()}


def leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, Mapping) and value
        # A part's argument stays whole if dotted keys could not spell it.
        if is_section and ("." not in key or all(re.fullmatch(r"[^\d.][^.]*", str(own)) for own in value)):
            yield from leaves(value, f"{key}.")
        else:
            yield key, value


def last(layers: Sequence[Layer], key: str) -> Any:
    return next((layer.values[key] for layer in reversed(layers) if key in layer.values), None)


def chosen(layers: Sequence[Layer]) -> dict[str, tuple[str, ...]]:
    return {group: names for layer in layers for group, names in layer.choices.items()}


def merged(layers: Sequence[Layer], config: DictConfig) -> DictConfig:
    for layer in layers:
        if layer.complete:
            config.update({group: {} for group in layer.own})
        for key, value in layer.values.items():
            with explaining(f"Cannot set {key} from {layer.source}: "):
                if value is DELETED:
                    section, _, name = key.rpartition(".")
                    del OmegaConf.select(config, section, default={})[name]
                else:
                    OmegaConf.update(config, key, value)
    return config


def traced(settings: Mapping[str, Any], layers: Sequence[Layer], prefix: str = "") -> Iterator[str]:
    """Lines of YAML, each with its value's source as a comment."""
    indent = "  " * prefix.count(".")
    for name, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{name}:"
            yield from traced(value, layers, f"{prefix}{name}.")
        else:
            line = yaml.safe_dump({name: value}, default_flow_style=True, allow_unicode=True, width=2**20)
            line = line.strip().removeprefix("{").removesuffix("}")
            source = next(layer.source for layer in reversed(layers) if layer.sets(f"{prefix}{name}"))
            yield f"{indent + line:48}  # {source}"


@contextmanager
def explaining(subject: str = "") -> Iterator[None]:
    """Within this, the errors of Hydra, OmegaConf and YAML become short ConfigErrors."""
    try:
        yield
    except ConfigError:
        raise
    except (
        HydraException,
        OmegaConfBaseException,
        yaml.YAMLError,
        OSError,
        ValueError,
        LookupError,
        TypeError,
    ) as error:
        lines = [line.strip() for line in str(error).splitlines() if "https://" not in line]
        raise ConfigError(subject + (getattr(error, "strerror", None) or " ".join(lines[:4]))) from None
