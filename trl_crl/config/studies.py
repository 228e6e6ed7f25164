"""A study is a settings file with a `sweep`, labelled `rows`, or both."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

from trl_crl.config.files import choosing, file_layers
from trl_crl.config.layers import DELETED, Layer, chosen, last, leaves
from trl_crl.config.library import Library, matching, shown
from trl_crl.errors import ConfigError
from trl_crl.runs.format import MACHINE_KEYS


def is_study(layers: Sequence[Layer]) -> bool:
    return any({"sweep", "rows"} & layer.tables.keys() for layer in layers)


def expanded(source: str, overrides: Sequence[str], library: Library) -> Iterator[Layer]:
    """A layer for each combination of the overrides' values."""
    (combinations,) = BasicSweeper.split_arguments([library.parse(each) for each in overrides], None)
    if not combinations:
        raise ConfigError(f"One of these has no values to sweep: {' '.join(overrides)}")
    for combination in combinations:
        parsed = [library.parse(each) for each in combination]
        values = {
            each.get_key_element().lstrip("+~"): DELETED if each.is_delete() else each.value()
            for each in parsed
        }
        yield choosing(Layer.of(source, values), library, typed=True)


def swept(layers: Sequence[Layer], library: Library) -> Iterator[Layer]:
    """A layer for each job of the study. A later value for a swept key narrows the sweep to it."""
    sweep: dict[str, Any] = {}
    source = ""
    for layer in layers:
        rows = {"variant": list(layer.tables["rows"])} if layer.tables.get("rows") else {}
        given = {*layer.values, *layer.choices}
        sweep = {key: values for key, values in (sweep | rows).items() if key.lstrip("+") not in given}
        sweep |= leaves(layer.tables.get("sweep", {}))
        if "experiment" in sweep:
            raise ConfigError(f"{layer.source} cannot sweep other studies. Run: -m experiment=A,B")
        source = f"{layer.source}: sweep" if is_study([layer]) else source
    return expanded(source, [f"{key}={_spelled(values)}" for key, values in sweep.items()], library)


def _spelled(values: Any) -> str:
    if isinstance(values, str):
        return values  # Hydra's grammar, such as range(5).
    listed = values if isinstance(values, list) else [values]
    return ",".join(json.dumps(value, ensure_ascii=False) for value in listed)


def with_row(study: list[Layer], later: list[Layer], library: Library) -> list[Layer]:
    """The study, then the row that `variant` names. Another study's row brings its shared settings."""
    label = str(last([*study, *later], "variant"))
    if label not in _rows(study):
        if label.lower() == "none":
            return study
        label, other = _find_row(label, study, library)
        study = [*study, *other]
    if stored := next((layer.source for layer in later if layer.complete), None):
        raise ConfigError(
            f"{stored} sets every key, so variant={label} would change none. Type its settings."
        )
    source, settings = _rows(study)[label]
    row = choosing(Layer.of(f"{source}: rows.{label}", settings), library)
    if row.tables.keys() - {"tuned"} or "variant" in row.values or "experiment" in row.choices:
        raise ConfigError(f"{row.source} is one run, and cannot hold a sweep or name another row or study.")
    row.choices = chosen([*study, row])  # Its keys were written for what the study chooses.
    return [*study, row]


def _rows(study: Sequence[Layer]) -> dict[str, tuple[str, Any]]:
    return {
        label: (layer.source, row) for layer in study for label, row in layer.tables.get("rows", {}).items()
    }


def _find_row(label: str, study: list[Layer], library: Library) -> tuple[str, list[Layer]]:
    paths = [library.path(f"experiment/{name}") for name in library.files.get_group_options("experiment")]
    rows = {path: _rows([Layer.of(shown(path), library.read(path))]) for path in paths}
    label = matching(label, list(set(_rows(study)).union(*rows.values())), "variant")
    if label in _rows(study):
        return label, []
    path, *others = (path for path in paths if label in rows[path])
    if others:
        raise ConfigError(
            f"variant={label} is a row of {shown(path)} and {shown(others[0])}. Add experiment=NAME."
        )
    layers = file_layers(path, library)
    for layer in layers:  # Where and how that study runs is no part of the row.
        layer.values = {key: value for key, value in layer.values.items() if key not in MACHINE_KEYS}
    return label, layers
