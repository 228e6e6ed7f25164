"""Hydra's config groups: ours in configs/, and those under --config-dir."""

import codecs
import functools
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from trl_crl.config.layers import Layer, as_mapping, explaining
from trl_crl.errors import ConfigError

OURS = Path(str(resources.files("trl_crl.configs")))
OPTIONAL = ("experiment", "exploration", "mitigation")  # These accept `none`, which chooses no file.
UP_TO_THE_ENV = ("schedule/", "replay/", "exploration/", "env/")


def shown(path: Path) -> str:
    return str(path.relative_to(OURS.parent) if path.is_relative_to(OURS) else path)


def matching(name: str, known: Sequence[str], group: str) -> str:
    found = name if name in known else {each.lower(): each for each in known}.get(name.lower())
    if found is None:
        raise ConfigError(f"{group}={name} does not exist. {group} accepts: {', '.join(sorted(known))}.")
    return found


class Library:
    def __init__(self, folder: Path | None = None) -> None:
        self.folders = [OURS, folder] if folder else [OURS]
        search_path = create_config_search_path("pkg://trl_crl.configs")
        if folder:
            if not folder.is_dir():
                raise ConfigError(f"--config-dir {folder} is not a folder.")
            if (folder / "tuned").is_dir():
                raise ConfigError(
                    f"{folder / 'tuned'} is not read. Move its values to `tuned` in the env's file."
                )
            search_path.prepend("user", f"file://{folder.resolve()}", SearchPathQuery(provider="schema"))
        self.loader = ConfigLoaderImpl(search_path)
        self.files = CachingConfigRepository(self.loader.repository)
        self.groups = sorted(set(self.files.get_group_options("", ObjectType.GROUP)) - {"hydra", "variant"})
        self.parser = OverridesParser.create(self.loader)
        # The jobs of a sweep ask the same few questions.
        self.parse, self.read = functools.cache(self._parse), functools.cache(self._read)
        self._composed = functools.cache(self._compose)
        root = self.read(OURS / "config.yaml")
        self.derived, self.encoders = root["derived"], root["encoders"]
        self._listed = {group for entry in root["defaults"] if isinstance(entry, dict) for group in entry}

    def _parse(self, override: str) -> Any:
        with explaining(f"Cannot read {override}: "):
            return self.parser.parse_overrides([override])[0]

    def _read(self, path: Path) -> dict[str, Any]:
        with explaining(f"Cannot read settings from {path}: "), path.open("rb") as file:
            return as_mapping(OmegaConf.to_container(OmegaConf.load(file)), str(path))

    def path(self, name: str) -> Path:
        paths = [folder / f"{name.removesuffix('.yaml')}.yaml" for folder in self.folders]
        return next((path for path in paths if path.is_file()), paths[-1])

    def options(self, group: str) -> list[str]:
        others = self.derived if group == "agent" else ["none"] if group in OPTIONAL else []
        return sorted({*self.files.get_group_options(group), *others})

    def choice(self, group: str, value: Any) -> tuple[str, ...]:
        """The options that `group=value` names, in any case."""
        names = map(str, value if isinstance(value, list) and group == "mitigation" else [value])
        exists = self.files.config_exists
        found = [
            name if exists(f"{group}/{name}") else matching(name, self.options(group), group)
            for name in names
        ]
        return tuple(name for name in found if name != "none")

    def layers(self, choices: Mapping[str, tuple[str, ...]]) -> tuple[list[Layer], list[Layer]]:
        """The files that Hydra composes, in two lists: those below the `tuned` tables, and those above."""
        overrides = [
            f"{'' if group in self._listed or '/' in group else '+'}{group}="
            + (names[0] if len(names) == 1 else f"[{','.join(names)}]")
            for group, names in sorted(choices.items())
            if group != "experiment"  # A study is read as a settings file.
        ]
        return self._composed(*overrides)

    def _compose(self, *overrides: str) -> tuple[list[Layer], list[Layer]]:
        parsed = [self.parse(override) for override in overrides]
        composed = create_defaults_list(self.files, "config", parsed, prepend_hydra=True, skip_missing=False)
        below = [Layer("Hydra", {"hydra/launcher": composed.overrides.known_choices["hydra/launcher"]})]
        above: list[Layer] = []
        for default in composed.defaults:
            if (name := str(default.config_path)).startswith("hydra/"):
                continue
            path = self.path(name)
            settings = {key: value for key, value in self.read(path).items() if key != "defaults"}
            # Hydra misses a header that follows a byte order mark.
            if default.package and not path.read_bytes().startswith(codecs.BOM_UTF8 + b"# @package _global_"):
                settings = {default.package: settings}
            # A table refines our files, and never undoes what a user's agent or mitigation states.
            is_below = path.is_relative_to(OURS) or name.startswith(UP_TO_THE_ENV)
            (below if is_below else above).append(Layer.of(shown(path), settings))
        return below, above
