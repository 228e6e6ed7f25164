"""What a settings file, a study or a stored config chooses and sets."""

from collections.abc import Mapping
from pathlib import Path

from omegaconf import OmegaConf

from trl_crl.config.layers import DELETED, Layer
from trl_crl.config.library import Library, shown
from trl_crl.config.schema import Config
from trl_crl.errors import ConfigError
from trl_crl.runs.format import MACHINE_KEYS, completed


def file_layers(path: Path, library: Library, within: tuple[Path, ...] = ()) -> list[Layer]:
    """The file's layer, after those of the files that its `defaults` name."""
    settings = library.read(path)
    if not settings:
        raise ConfigError(f"{path} must hold keys and values, such as `agent: rd`.")
    if path.resolve() in within:
        raise ConfigError(f"{path} is among its own defaults.")
    if completed(settings).keys() >= Config.model_fields.keys() - set(MACHINE_KEYS):
        return [_stored(Layer.of(str(path), completed(settings)), library)]
    layer, below = Layer.of(shown(path), settings), []
    if "hydra" in settings:  # Hydra's own way to write a sweep.
        swept = OmegaConf.select(OmegaConf.create(settings), "hydra.sweeper.params") or {}
        if swept or layer.values.get("hydra.mode") == "MULTIRUN":
            layer.tables.setdefault("sweep", {}).update({key: str(value) for key, value in swept.items()})
    defaults = layer.values.pop("defaults", None) or []
    for entry in defaults if isinstance(defaults, list) else [defaults]:
        if isinstance(entry, dict):
            layer.values |= {key.removeprefix("override ").lstrip("/"): name for key, name in entry.items()}
        elif (name := str(entry)) != "_self_":
            base = path.parent / f"{name.removesuffix('.yaml')}.yaml"
            base = (
                base if base.is_file() else library.path(name[1:] if name[0] == "/" else f"experiment/{name}")
            )
            below += file_layers(base, library, (*within, path.resolve()))
    return [*below, choosing(layer, library)]


def choosing(layer: Layer, library: Library, *, typed: bool = False) -> Layer:
    """Moves the layer's choices out of its values. Only in a file does a section's `name` choose."""
    for key, value in list(layer.values.items()):
        if (key in library.groups or key.startswith("hydra/")) and not isinstance(value, Mapping):
            layer.choices[key] = library.choice(key, None if value is DELETED else value)
            del layer.values[key]
    for group in library.groups:
        if not typed and group not in layer.choices:
            _choose_by_section(layer, group, library)
            if group not in layer.own:
                layer.values.pop(f"{group}.name", None)
        if f"{group}.label" in layer.values:
            layer.values[f"{group}.name"] = layer.values.pop(f"{group}.label")
    return layer


def _stored(layer: Layer, library: Library) -> Layer:
    """Its choices matter only to what is typed after it, such as another agent for the same env."""
    sections = [group for group in library.groups if layer.sets(group)]
    for group in sections:
        _choose_by_section(layer, group, library)
    layer.own, layer.complete = set(sections), True
    return layer


def _choose_by_section(layer: Layer, group: str, library: Library) -> None:
    keys, name = layer.section(group), layer.values.get(f"{group}.name")
    options = library.options(group) if keys else []
    base = _base_of_own_part(group, keys)
    if name not in options and base is not None:
        layer.own.add(group)
        layer.choices[group] = base
    elif "_target_" in keys and str(name).lower() not in options:
        layer.own.add(group)  # It takes the other keys of the choice in use.
    elif "name" in keys:
        try:
            layer.choices[group] = library.choice(group, name)
        except ConfigError as error:
            raise ConfigError(f"{layer.source}: {error}\nFor a label, write `label: {name}`.") from None
    elif group == "mitigation" and (known := tuple(key for key in keys if key in options)):
        layer.choices[group] = known


def _base_of_own_part(group: str, keys: list[str]) -> tuple[str, ...] | None:
    """What an agent or env that a file defines starts from, in place of rd or Point."""
    if group == "agent" and "encoders" in keys:
        return ()
    if group == "env" and "set_task" in keys:
        return ("external",)
    return ("custom",) if group == "env" and {"_target_", "horizon"} <= set(keys) else None
