"""A study is a settings file with a `sweep`, labelled `rows`, or both."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

from trl_crl.config.files import choosing
from trl_crl.config.layers import DELETED, Layer, last, leaves
from trl_crl.config.library import Library, matching, shown
from trl_crl.errors import ConfigError


def is_study(layers: Sequence[Layer]) -> bool:
    return any({"sweep", "rows"} & layer.tables.keys() for layer in layers)


def expanded(source: str, overrides: Sequence[str], library: Library) -> Iterator[Layer]:
    """A layer for each combination of the overrides' values."""
    (combinations,) = BasicSweeper.split_arguments([library.parse(each) for each in overrides], None)
    if not combinations:
        raise ConfigError(f"One of these has no values to sweep: {' '.join(overrides)}")
    for combination in combinations:
        parsed = [library.parse(each) for each in combination]
        values = {each.key_or_group: DELETED if each.is_delete() else each.value() for each in parsed}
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
        source = f"{layer.source}: sweep" if is_study([layer]) else source
    return expanded(source, [f"{key}={_spelled(values)}" for key, values in sweep.items()], library)


def _spelled(values: Any) -> str:
    if isinstance(values, str):
        return values  # Hydra's grammar, such as range(5).
    listed = values if isinstance(values, list) else [values]
    return ",".join(json.dumps(value, ensure_ascii=False) for value in listed)


def row(layers: Sequence[Layer], library: Library) -> list[Layer]:
    """The row that `variant` names: one of this study's, or else of any."""
    label = last(layers, "variant")
    if label in (None, "none", DELETED):
        return []
    studies = [layer for layer in layers if str(label) in layer.tables.get("rows", {})][-1:]
    if not studies:
        paths = [library.path(f"experiment/{name}") for name in library.files.get_group_options("experiment")]
        studies = [*layers, *(Layer.of(shown(path), library.read(path)) for path in paths)]
    label = matching(
        str(label), [*{name for study in studies for name in study.tables.get("rows", {})}], "variant"
    )
    rows = {
        study.source: study.tables["rows"][label]
        for study in studies
        if label in study.tables.get("rows", {})
    }
    source, settings = next(iter(rows.items()))
    if any(other != settings for other in rows.values()):
        raise ConfigError(f"variant={label} differs between {' and '.join(rows)}. Add experiment=NAME.")
    return [choosing(Layer.of(f"{source}: rows.{label}", settings), library)]
