"""From the command's arguments to the settings of each job."""

import difflib
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from trl_crl.config import resolvers, studies
from trl_crl.config.files import choosing, file_layers
from trl_crl.config.layers import Layer, chosen, explaining, last, merged
from trl_crl.config.library import Library, matching
from trl_crl.errors import ConfigError

resolvers.register()


@dataclass
class Job:
    layers: list[Layer]
    config: DictConfig
    in_study: bool

    def settings(self, *, resolve: bool = True) -> dict[str, Any]:
        with explaining():
            return OmegaConf.to_container(self.config, resolve=resolve, throw_on_missing=resolve)  # type: ignore[return-value]


def compose(*overrides: str) -> dict[str, Any]:
    """The settings of one run, from the command line's arguments. It works inside another Hydra program."""
    first, *others = jobs(overrides, Library())
    if others:
        raise ConfigError(
            f"These settings are a sweep of {1 + len(others)} runs. Give each swept key one value, "
            f"or run them all with: python -m trl_crl.train -m {shlex.join(overrides)}"
        )
    return first.settings()


def jobs(arguments: Sequence[str], library: Library) -> Iterator[Job]:
    """After the groups and their tuning come the study, its row, the other files, and what is typed."""
    paths = [argument for argument in arguments if re.fullmatch(r"[^=]+\.ya?ml", argument, re.IGNORECASE)]
    typed = [_with_path_quoted(argument) for argument in arguments if argument not in paths]
    with explaining():
        files = [file_layers(Path(path).expanduser(), library) for path in paths]
        own_study = [layer for file in files if studies.is_study(file) for layer in file]
        others = [layer for file in files if not studies.is_study(file) for layer in file]
        for command in studies.expanded("command line", typed, library):
            study = own_study
            for name in chosen([*own_study, *others, command]).get("experiment", ()):
                study = [*file_layers(library.path(f"experiment/{name}"), library), *own_study]
            for swept in studies.swept([*study, *others, command], library):
                later = [swept, *others, command]
                yield _job(
                    [*studies.with_row(study, later, library), *later], library, studies.is_study(study)
                )


def _with_path_quoted(argument: str) -> str:
    """Paths hold characters that Hydra's grammar rejects."""
    match = re.fullmatch(r"""(run_dir|runs_root)=(?!null$)([^,'"$]+)""", argument)
    return f"{match[1]}={QuotedString(match[2], Quote.single).with_quotes()}" if match else argument


def _job(given: list[Layer], library: Library, in_study: bool) -> Job:
    choices = chosen(given)
    derived = [
        choosing(Layer.of(f"configs/config.yaml: derived.{name}", library.derived[name]), library)
        for name in choices.get("agent", ())
        if name in library.derived
    ]
    ours, yours = library.layers(choices | chosen(derived))
    groups = [*ours, *derived, *yours]
    _check_labels(given[-1], choices, groups, library)
    given = [layer.before(given[place + 1 :], groups) for place, layer in enumerate(given)]
    layers = [*ours, *_tuned([*groups, *given]), *derived, *yours, *_with_encoders(given, library)]
    config = merged(layers, OmegaConf.create())
    for key in ("variant", "encoder", "hydra", "hydra/launcher"):
        config.pop(key, None)
    config.agent.pop("tuned_as", None)
    return Job(layers, config, in_study)


def _with_encoders(layers: list[Layer], library: Library) -> Iterator[Layer]:
    for layer in layers:
        if "encoder" in layer.values:
            name = matching(str(layer.values["encoder"]), list(library.encoders), "encoder")
            yield Layer(
                layer.source, {"agent.encoder.name": name, "agent.encoder._target_": library.encoders[name]}
            )
        yield layer


def _tuned(layers: list[Layer]) -> Iterator[Layer]:
    """The entries of the `tuned` tables that this agent and these mitigations ask for."""
    agents = last(layers, "agent.tuned_as") or []
    mitigations = [name for layer in layers for name in layer.section("mitigation")]
    decided = {group for layer in layers for group in (*layer.choices, *layer.own)}
    for name in dict.fromkeys([*(agents if isinstance(agents, list) else [agents]), *mitigations]):
        for layer in layers:
            if name in layer.tables.get("tuned", {}):
                entry = Layer.of(f"{layer.source}: tuned.{name}", layer.tables["tuned"][name])
                # A part that the entry brings gives way, with its arguments, to one that was asked for.
                lost = tuple(f"{group}." for group in decided if f"{group}._target_" in entry.values)
                entry.values = {key: value for key, value in entry.values.items() if not key.startswith(lost)}
                yield entry


def _check_labels(command: Layer, choices: dict[str, Any], groups: list[Layer], library: Library) -> None:
    for group in library.groups:
        if (label := command.values.get(f"{group}.name")) is not None:
            in_use = (*choices.get(group, ()), last(groups, f"{group}.name"))
            for near in difflib.get_close_matches(str(label).lower(), library.options(group), 1, 0.83):
                if near not in in_use:
                    raise ConfigError(
                        f"{group}.name={label} would only label the run. To choose it, write {group}={near}; "
                        "otherwise, pick a label that no choice resembles."
                    )
