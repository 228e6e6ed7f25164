"""What a run is. Its run.json says so, and every reader holds the other files to that."""

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from trl_crl.errors import RunError
from trl_crl.runs.evidence import contradictions
from trl_crl.runs.format import FORMAT, MACHINE_KEYS, completed

LAUNCH_KEYS = {"episode": int, "code": str, "precision": str, "hardware": str}
# The measures that every release has written.
SCORES = (
    *(
        f"{when}_{unit}"
        for when in ("online", "current", "all_tasks", "worst_task", "next_task")
        for unit in ("error", "return")
    ),
    "forgetting",
    "forgetting_return",
)
ABSOLUTE_PATH = re.compile(r"(?<![\w.])[/\\]")


class DamagedRunError(RunError):
    """A run's file is missing, unreadable or untrue. `cause` starts with the file's name."""

    def __init__(self, file: Path, problem: str) -> None:
        super().__init__(file, problem)
        self.cause = f"{file.name}: {problem}"

    def __str__(self) -> str:
        return "{} is damaged: {}.".format(*self.args)


class NewerFormatError(RunError):
    """Takes the run's path and its format."""

    def __str__(self) -> str:
        return "{} has format {}; this release reads format {}: upgrade trl_crl.".format(*self.args, FORMAT)


def read_text(file: Path) -> str:
    try:
        if file.is_fifo():
            raise ValueError("it is a pipe, not a file")
        return file.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise DamagedRunError(file, getattr(error, "strerror", None) or str(error)) from None


def read_mapping(file: Path) -> dict[str, Any]:
    is_yaml = file.suffix == ".yaml"
    try:
        content = (yaml.safe_load if is_yaml else json.loads)(read_text(file))
        json.dumps(content, default=str)  # YAML can hold itself.
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise DamagedRunError(file, " ".join(str(error).split())[:200]) from None
    if not isinstance(content, dict):
        raise DamagedRunError(file, "it holds no settings" if is_yaml else "it is not a mapping")
    return content


def read_manifest(run: Path) -> dict[str, Any]:
    file = run / "run.json"
    manifest = read_mapping(file)
    _expect(file, manifest, {"format": int})
    if manifest["format"] > FORMAT:
        raise NewerFormatError(run, manifest["format"])
    _expect(file, {"settings": {}} | manifest, {"launches": list, "settings": dict})
    for launch in manifest["launches"]:
        if not isinstance(launch, dict):
            raise DamagedRunError(file, "a launch is not a mapping")
        _expect(file, {"imports": {}} | launch, LAUNCH_KEYS | {"imports": dict})
        _expect(file, launch.get("imports", {}), dict.fromkeys(launch.get("imports", {}), str))
    if not manifest["launches"] and os.path.lexists(run / "episodes.csv"):
        raise DamagedRunError(file, "it has no launches, though the run has results")
    return manifest


def read_config(run: Path, manifest: Mapping[str, Any]) -> dict[str, Any]:
    """The run's config.yaml with every setting of this release, if it is still what the run was made with."""
    file = run / "config.yaml"
    config = read_mapping(file)
    if "settings" in manifest:
        untrue = differences(manifest["settings"], recorded(config))
    else:
        untrue = contradictions(run, config, manifest["launches"])
    if untrue:
        raise DamagedRunError(file, f"it was edited, since the run's {'; '.join(untrue)}")
    return completed(config)


def read_summary(run: Path) -> dict[str, Any]:
    file = run / "summary.json"
    summary = read_mapping(file)
    if problems := unsound(summary):
        raise DamagedRunError(file, problems)
    _expect(file, summary, {"episodes": int} | dict.fromkeys(SCORES, object))
    return summary


def unsound(summary: Mapping[str, Any]) -> str:
    """Names the measures that are neither finite numbers nor None, which stands for no data."""

    def is_sound(value: Any) -> bool:
        return value is None or (
            isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308
        )

    return ", ".join(f"{name} is {value!r:.40}" for name, value in summary.items() if not is_sound(value))


def recorded(config: Mapping[str, Any]) -> dict[str, Any]:
    """The experiment's settings as run.json holds them: a digest stands for text with an absolute path."""

    def masked(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {masked(str(key)): masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(masked, value))
        if isinstance(value, str) and ABSOLUTE_PATH.search(value):
            return f"<path {hashlib.sha256(ascii(value).encode()).hexdigest()[:12]}>"
        return value

    return masked({key: value for key, value in config.items() if key not in MACHINE_KEYS})


def differences(stored: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """Each setting in which two records differ, whichever releases made them."""

    def compare(old: Any, new: Any, key: str) -> list[str]:
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            keys = {**old, **new}
            return [text for sub in keys for text in compare(old.get(sub), new.get(sub), f"{key}.{sub}")]
        same = old == new or all(isinstance(value, float) and math.isnan(value) for value in (old, new))
        return [] if same else [f"{key[1:]} is {old}, not {new}"]

    return compare(completed(stored), completed(other), "")


def imports_used(launches: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Each outside module and package that made the results, with its hashes or versions in order of use."""
    used: dict[str, list[str]] = {}
    for number, launch in enumerate(launches):
        # A launch that saved nothing has left nothing.
        if all(launch["episode"] < later["episode"] for later in launches[number + 1 :]):
            for name, identity in launch.get("imports", {}).items():
                used[name] = list(dict.fromkeys([*used.get(name, []), identity]))
    return used


def _expect(file: Path, content: Mapping[str, Any], kinds: Mapping[str, type]) -> None:
    for key, kind in kinds.items():
        if key not in content:
            raise DamagedRunError(file, f"{key!r} is missing")
        if not isinstance(content[key], kind):
            raise DamagedRunError(file, f"{key!r} is {content[key]!r:.40}, not of type {kind.__name__}")
