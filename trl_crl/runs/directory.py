"""A run directory: its identity, its lock and its files."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from trl_crl.errors import RunError
from trl_crl.runs.checkpoints import Checkpoints
from trl_crl.runs.files import Row, append_rows, write_atomically
from trl_crl.runs.format import FORMAT, MACHINE_KEYS
from trl_crl.runs.provenance import code_fingerprint, versions

TABLES = ("tasks", "episodes", "losses", "evaluation", "diagnostics", "embeddings", "trajectories")
log = logging.getLogger(__name__)


class RunDirectory:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @property
    def finished(self) -> bool:
        return (self.path / "summary.json").exists()

    @contextmanager
    def claim(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Hold the directory for a run of `config`. Refuses a live one, and one that holds anything else."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise RunError(f"Another process is running in {self.path}.") from None
        try:
            if not (self.path / "run.json").exists():
                self._refuse_foreign_files()
                self.write_json("run.json", {"format": FORMAT, "launches": []})
            self.manifest()
            if not (self.path / "config.yaml").exists():
                write_atomically(
                    self.path / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False).encode()
                )
            if differences := _differences(self.config(), config):
                raise RunError(
                    f"{self.path} holds a run with another config: {'; '.join(differences)}.\n"
                    "Choose another run_dir."
                )
            yield
        finally:
            lock.release()

    def _refuse_foreign_files(self) -> None:
        ours = ["config.yaml", "summary.json", "timings.json", "checkpoints", "report"]
        taken = [
            name for name in (*ours, *(f"{table}.csv" for table in TABLES)) if (self.path / name).exists()
        ]
        if taken:
            raise RunError(f"{self.path} is not a run, yet has {', '.join(taken)}. Choose another run_dir.")

    def manifest(self) -> dict[str, Any]:
        if not (self.path / "run.json").exists():
            raise RunError(f"{self.path} is not a run directory: it has no run.json.")
        manifest = self.read("run.json")
        if manifest.get("format") != FORMAT:
            raise RunError(
                f"{self.path} has format {manifest.get('format')}; this release reads format {FORMAT}."
            )
        return manifest

    def config(self) -> dict[str, Any]:
        return self.read("config.yaml")

    def note_other_code(self) -> None:
        others = {launch["code"] for launch in self.manifest()["launches"]} - {code_fingerprint()}
        if others:
            made_by = ", ".join(sorted(others))
            log.warning(
                "%s was made by different code (%s; this is %s).", self.path, made_by, code_fingerprint()
            )

    def record_launch(self, episode: int, machine: Mapping[str, Any]) -> None:
        """Note a start or a resume, and say what has changed since the last one."""
        manifest = self.manifest()
        launch = {"episode": episode, "code": code_fingerprint(), "versions": versions(), **machine}
        earlier = manifest["launches"] if episode else []
        for key in ("versions", *machine) if earlier else ():
            if earlier[-1].get(key) != launch[key]:
                log.warning("Resuming with different %s: %s, was %s.", key, launch[key], earlier[-1].get(key))
        self.write_json("run.json", {**manifest, "launches": [*earlier, launch]})

    def read(self, name: str) -> dict[str, Any]:
        parse = yaml.safe_load if name.endswith(".yaml") else json.loads
        try:
            content = parse((self.path / name).read_bytes())
        except (ValueError, yaml.YAMLError):
            content = None
        if not isinstance(content, dict):
            raise RunError(f"{self.path / name} is damaged: it is not a mapping of plain data.")
        return content

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_atomically(self.path / name, (json.dumps(content, indent=2) + "\n").encode())

    def append(self, table: str, rows: Iterable[Row]) -> None:
        append_rows(self._file(table), rows)

    def table(self, table: str) -> dict[str, np.ndarray]:
        """A table's columns. Empty cells are NaN."""
        header, *lines = self._file(table).read_text().splitlines()
        return dict(zip(header.split(","), np.genfromtxt(lines, delimiter=",", ndmin=2).T, strict=True))

    def tables(self) -> dict[str, str]:
        return {table: self._file(table).read_text() for table in TABLES if self._file(table).exists()}

    def restore_tables(self, contents: Mapping[str, str]) -> None:
        """Drop the rows that came after a checkpoint, since they are about to be made again."""
        for table in TABLES:
            if table in contents:
                write_atomically(self._file(table), contents[table].encode())
            else:
                self._file(table).unlink(missing_ok=True)

    def _file(self, table: str) -> Path:
        return self.path / f"{table}.csv"


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = "") -> list[str]:
    found = []
    for key in {**stored, **wanted}:
        old, new = stored.get(key), wanted.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found += _differences(old, new, f"{prefix}{key}.")
        elif old != new and prefix + key not in MACHINE_KEYS:
            found.append(f"{prefix}{key} is {old}, not {new}")
    return found
