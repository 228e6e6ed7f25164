"""A run directory: its identity, its lock and its files."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from trl_crl.errors import RunError
from trl_crl.runs import record
from trl_crl.runs.checkpoints import Checkpoints
from trl_crl.runs.files import Row, append_rows, vacated, write_atomically, writing
from trl_crl.runs.format import FORMAT
from trl_crl.runs.imports import Imports
from trl_crl.runs.provenance import code_fingerprint, versions

TABLES = (
    "tasks",
    "episodes",
    "losses",
    "evaluation",
    "within_task",
    "held_out",
    "plasticity",
    "diagnostics",
    "embeddings",
    "trajectories",
)
log = logging.getLogger(__name__)


class RunDirectory:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self._imports: Imports | None = None
        self._saved: dict[str, int] = {}  # How many bytes of each table are in the journal.

    @property
    def finished(self) -> bool:
        return os.path.lexists(self.path / "summary.json")

    @property
    def began_in_format_1(self) -> bool:
        launches = self.manifest()["launches"] if (self.path / "run.json").exists() else []
        return bool(launches) and "imports" not in launches[0]

    @contextmanager
    def claim(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Hold the directory for a run of `config`. Refuses a live one, and one that holds anything else."""
        file = self.path / ".lock"
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(vacated(file) if file.is_symlink() else file)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise RunError(f"Another process is running in {self.path}.") from None
        try:
            self._adopt(config)
            yield
        finally:
            lock.release()

    def _adopt(self, config: Mapping[str, Any]) -> None:
        wanted, file = record.recorded(config), self.path / "config.yaml"
        if not os.path.lexists(self.path / "run.json"):
            self._refuse_foreign_files(wanted)
            self.write_json("run.json", {"format": FORMAT, "settings": wanted, "launches": []})
        manifest = self.manifest()
        # Only a record of the settings, or having no results yet, lets config.yaml be written again.
        if os.path.lexists(file) or ("settings" not in manifest and manifest["launches"]):
            stored = record.recorded(self.config())
        else:
            stored = manifest.get("settings", wanted)
        if differences := record.differences(stored, wanted):
            raise RunError(
                f"{self.path} holds a run with another config: {'; '.join(differences)}.\n"
                "Choose another run_dir."
            )
        if not file.exists():
            write_atomically(file, yaml.safe_dump(dict(config), sort_keys=False).encode())

    def _refuse_foreign_files(self, wanted: Mapping[str, Any]) -> None:
        ours = ["config.yaml", "summary.json", "timings.json", "checkpoints", "journal", "report"]
        ours += [f"{table}.csv" for table in TABLES]
        taken = [name for name in ours if os.path.lexists(self.path / name)]
        if taken == ["config.yaml"] and not record.differences(record.recorded(self.read(*taken)), wanted):
            return  # It was copied here to be run.
        if taken:
            raise RunError(f"{self.path} is not a run, yet has {', '.join(taken)}. Choose another run_dir.")

    def manifest(self) -> dict[str, Any]:
        if not os.path.lexists(self.path / "run.json"):
            raise RunError(f"{self.path} is not a run directory: it has no run.json.")
        return record.read_manifest(self.path)

    def config(self) -> dict[str, Any]:
        """The settings that the run was made with. Refuses a config.yaml that was edited."""
        return record.read_config(self.path, self.manifest())

    def summary(self) -> dict[str, Any]:
        return record.read_summary(self.path)

    def finish(self, summary: Mapping[str, Any]) -> None:
        if problems := record.unsound(summary):
            raise RunError(f"Stopped: {self.path} cannot be summarised, since {problems}.")
        self.write_json("summary.json", summary)

    def note_other_code(self) -> None:
        """Say which code is not what made the run's results. This imports none."""
        manifest = self.manifest()
        others = {launch["code"] for launch in manifest["launches"]} - {code_fingerprint()}
        changes = [f"trl_crl was {', '.join(sorted(others))}, and is {code_fingerprint()}"] if others else []
        if used := record.imports_used(manifest["launches"]):
            now = Imports(manifest.get("settings", {})).survey(also=used)
            changes += [
                f"{name} was {' then '.join(identities)}, and is {now[name]}"
                for name, identities in used.items()
                if name in now and identities != [now[name]]
            ]
        if changes:
            log.warning("%s was made by different code: %s.", self.path, "; ".join(changes))

    def record_launch(self, episode: int, machine: Mapping[str, Any], told: str | None = None) -> None:
        """Note a start or a resume, and say what has changed. `told` is what some part sees of the tasks."""
        manifest = self.manifest()
        settings = manifest.get("settings") or record.recorded(self.config())
        self._imports = Imports(settings)
        launch = {"episode": episode, "code": code_fingerprint(), "versions": versions(), **machine}
        launch["imports"] = self._imports.survey()
        earlier = manifest["launches"] if episode else []
        for key in ("versions", *machine) if earlier else ():
            if earlier[-1].get(key) != launch[key]:
                log.warning("Resuming with different %s: %s, was %s.", key, launch[key], earlier[-1].get(key))
        manifest |= {"format": FORMAT, "settings": settings, "launches": [*earlier, launch]}
        self.write_json("run.json", manifest | ({"told": told} if told else {}))

    def record_late_imports(self) -> None:
        """Correct this launch's record, for modules that were first imported as it trained."""
        if self._imports is not None and (imports := self._imports.survey()):
            manifest = self.manifest()
            if manifest["launches"][-1]["imports"] != imports:
                manifest["launches"][-1]["imports"] = imports
                self.write_json("run.json", manifest)

    def read(self, name: str) -> dict[str, Any]:
        return record.read_mapping(self.path / name)

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_atomically(self.path / name, (json.dumps(content, indent=2) + "\n").encode())

    def append(self, table: str, rows: Iterable[Row]) -> None:
        if append_rows(self._file(table), rows):
            self._saved = {}

    def table(self, table: str) -> dict[str, np.ndarray]:
        """A table's columns. Empty cells are NaN."""
        header, *lines = self._file(table).read_text().splitlines()
        return dict(zip(header.split(","), np.genfromtxt(lines, delimiter=",", ndmin=2).T, strict=True))

    def new_rows(self) -> dict[str, Any]:
        """The text that each table has gained since the last call. `restore_tables` reads these."""
        whole, rows = not self._saved, {}
        for table in (table for table in TABLES if self._file(table).exists()):
            with self._file(table).open("rb") as file:
                file.seek(self._saved.get(table, 0))
                rows[table], self._saved[table] = file.read().decode(), file.tell()
        return {"rows": rows, "whole": whole}

    def restore_tables(self, additions: Sequence[Mapping[str, Any]]) -> None:
        """Drop the rows that came after a checkpoint, since they are about to be made again."""
        self._saved = {}
        for table in TABLES:
            if content := "".join(addition["rows"].get(table, "") for addition in additions).encode():
                write_atomically(self._file(table), content)
                if "whole" in additions[0]:  # Only what came from `new_rows` can be added to.
                    self._saved[table] = len(content)
            else:
                with writing(self.path):
                    self._file(table).unlink(missing_ok=True)

    def _file(self, table: str) -> Path:
        return self.path / f"{table}.csv"
