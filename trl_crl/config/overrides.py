"""Reads what users type, and hands it to Hydra."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trl_crl.config.schema import described_keys
from trl_crl.errors import ConfigError

CONFIG_MODULE = "trl_crl.configs"
GROUPS = ("env", "schedule", "agent", "replay", "exploration", "mitigation", "variant", "experiment")

OmegaConf.register_new_resolver(
    "trl_crl.on_gpu", lambda device, yes, no: yes if "cuda" in str(device).lower() else no, replace=True
)
OmegaConf.register_new_resolver(
    "trl_crl.by_env", lambda values, *, _root_: values.get(_root_.env.name, values["other"]), replace=True
)
OmegaConf.register_new_resolver(
    "trl_crl.product", lambda *factors: math.ceil(round(math.prod(factors), 6)), replace=True
)
OmegaConf.register_new_resolver(
    "trl_crl.keys",
    lambda: "\n".join(f"{key:34}{text}" for key, text in described_keys().items()),
    replace=True,
)


def choices(group: str) -> list[str]:
    return sorted(Path(file.name).stem for file in (resources.files(CONFIG_MODULE) / group).iterdir())


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Expands YAML files, matches choices in any case, and leaves unknown keys for the schema to explain."""
    files = [argument for argument in arguments if re.fullmatch(r"[^=]+\.ya?ml", argument, re.IGNORECASE)]
    files = [name for name in files if not _is_value_of_flag(name, arguments)]
    from_files = [override for name in files for override in _flattened(_read(Path(name)))]
    rest = [argument for argument in arguments if argument not in files]
    flags = [argument for argument in rest if argument.startswith("-") or _is_value_of_flag(argument, rest)]
    typed = [argument for argument in rest if argument not in flags]
    # Hydra wants its flags apart from the overrides.
    return flags + [_respelled(override) for override in _not_overridden(from_files, typed) + typed]


def _not_overridden(from_files: list[str], typed: list[str]) -> list[str]:
    """What is typed wins. A typed choice discards a group's keys only if the file also made a choice."""
    typed_keys = {override.split("=")[0].lstrip("+") for override in typed}
    unchosen = set(GROUPS) - {override.split("=")[0].removesuffix(".name") for override in from_files}
    overridden = tuple(f"{key}{end}" for key in typed_keys - unchosen for end in "=.")
    return [override for override in from_files if not override.startswith(overridden)]


def _is_value_of_flag(argument: str, arguments: Sequence[str]) -> bool:
    place = arguments.index(argument)
    return (
        place > 0
        and "=" not in argument
        and re.fullmatch(r"-(?!m$|-multirun$)[\w-]+", arguments[place - 1]) is not None
    )


def _respelled(override: str) -> str:
    key, equals, value = override.partition("=")
    if key.lstrip("+") in GROUPS:
        key = key.lstrip("+")
        known = choices(key)
        names = re.split(r"([][,])", value)
        return f"{key}={''.join(name.lower() if name.lower() in known else name for name in names)}"
    if key in ("run_dir", "runs_root") and not re.search(r"""^null$|[,'"$]""", value):
        value = _literal(value)  # Paths hold characters that Hydra's grammar rejects.
    is_plain_key = equals and re.fullmatch(r"[\w.]+", key) and not key.startswith("hydra.")
    if not is_plain_key:
        return override
    # Known keys stay as typed, since Hydra lets only the same spelling replace an experiment's own sweep.
    return f"{key}={value}" if key in described_keys() else f"++{key}={value}"


def _literal(value: Any) -> str:
    """JSON is Hydra's grammar too, except that there a backslash stands for itself."""
    return json.dumps(value, ensure_ascii=False).replace("\\\\", "\\")


def _read(path: Path) -> Mapping[str, Any]:
    try:
        with path.open("rb") as file:
            settings = OmegaConf.load(file)
    except OSError as error:
        raise ConfigError(f"Cannot read settings from {path}: {error.strerror or error}.") from None
    if not isinstance(settings, DictConfig) or not settings:
        raise ConfigError(f"{path} must hold keys and values, such as `agent: rd`.")
    return OmegaConf.to_container(settings)  # type: ignore[return-value]


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            if key in GROUPS and value.get("name") in choices(key):
                yield f"{key}={value['name']}"
            elif key == "env" and ("set_task" in value or {"_target_", "horizon"} <= value.keys()):
                yield "env=external" if "set_task" in value else "env=custom"  # In place of Point's settings.
            elif key == "agent" and "encoders" in value:
                yield "agent=sac"  # The default agent's encoders would be merged with these.
            if key == "mitigation" and (known := [name for name in value if name in choices(key)]):
                yield f"{key}=[{','.join(known)}]"
            yield from _flattened(value, f"{key}.")
        elif key in GROUPS:
            yield f"{key}=[{','.join(map(str, value))}]" if isinstance(value, list) else f"{key}={value}"
        else:
            yield f"{key}={_literal(value)}"


@contextmanager
def composing() -> Iterator[None]:
    """Within this, Hydra's errors become short ConfigErrors."""
    read_header = ConfigSource._get_header_dict
    # Hydra takes a byte order mark for text, and then misses a file's `# @package` line.
    without_mark = staticmethod(lambda text: read_header(text.removeprefix("\ufeff")))
    try:
        with mock.patch.object(ConfigSource, "_get_header_dict", without_mark):
            yield
    except MissingConfigException as error:
        if not error.options:
            raise ConfigError(str(error).splitlines()[0]) from None
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        raise ConfigError(
            f"{group}={name} does not exist. {group} accepts: {', '.join(error.options)}."
        ) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        lines = [line.strip() for line in str(error).splitlines() if "https://" not in line]
        subject = f"Cannot read {error.override}: " if hasattr(error, "override") else ""
        raise ConfigError(subject + " ".join(lines[:4])) from None


def resolved(settings: DictConfig) -> dict[str, Any]:
    return OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)  # type: ignore[return-value]


def compose(*overrides: str) -> dict[str, Any]:
    """The defaults with `overrides`, as on the command line. It works inside another Hydra program too."""
    instance = GlobalHydra.instance()
    with (
        composing(),
        mock.patch.object(instance, "hydra", None),
        hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"),
    ):
        return resolved(hydra.compose("config", for_hydra(overrides)))
