"""A run's checkpoints: tensors and plain data only, so loading one runs no code."""

import hashlib
import io
import logging
import pickle
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from trl_crl.errors import RunError
from trl_crl.runs.files import inside, write_atomically, writing
from trl_crl.runs.format import FORMAT
from trl_crl.runs.migrations import migrated

KEPT = 2
# Whatever else is in these folders is the user's.
OURS = "[0-9]" * 12 + ".pt"
ENTRY = re.compile(r"\d{12}-(?P<digest>[0-9a-f]{16})\.\w+")
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    KeyError,
)
log = logging.getLogger(__name__)


class Checkpoints:
    """What only grows goes into a journal beside `folder`, whose files each checkpoint lists."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._journal = folder, folder.with_name("journal")
        self._entries: dict[str, list[str]] = {}

    def save(self, episode: int, state: dict[str, Any], additions: Mapping[str, Mapping[str, Any]]) -> None:
        """Each of `additions` joins the journal under its name or, if "whole", replaces what is there."""
        self.check_writable()
        entries, path = {}, self.folder / f"{episode:012d}.pt"
        with writing(path):
            for folder in (self.folder, self._journal):
                folder.mkdir(exist_ok=True)
            for name, addition in additions.items():
                content = _serialised(addition)
                file = f"{episode:012d}-{_digest(content)}.{name}"
                write_atomically(self._journal / file, content)
                entries[name] = [*([] if addition["whole"] else self._entries[name]), file]
            write_atomically(path, _serialised({"format": FORMAT, **state, "journal": entries}))

            # Files past this one were found damaged on resuming, and must not crowd out a sound one.
            older = [other for other in self._newest_first() if other <= path]
            needed = {
                file for listed in (entries, self._entries) for files in listed.values() for file in files
            }
            unlisted = [
                file
                for file in self._journal.iterdir()
                if ENTRY.fullmatch(file.name.removesuffix(".partial")) and file.name not in needed
            ]
            for stale in (*older[KEPT:], *self.folder.glob(f"{OURS}.partial"), *unlisted):
                stale.unlink()
        self._entries = entries

    @property
    def exist(self) -> bool:
        return bool(self._newest_first())

    def check_writable(self) -> None:
        for folder in (self.folder, self._journal):
            inside(folder.parent, folder.name)

    def load(self, *, journal: bool = True) -> dict[str, Any] | None:
        """The newest checkpoint that is whole, or None if there never was one. "journal" has the rest."""
        paths = self._newest_first()
        for path in paths:
            try:
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip() is not None:  # torch itself does not verify its checksums.
                        raise zipfile.BadZipFile
                state = torch.load(path, map_location="cpu", weights_only=True)
                if journal and "journal" in state:
                    entries = state["journal"]
                    state["journal"] = {name: list(map(self._read, files)) for name, files in entries.items()}
                    self._entries = entries
                return migrated(state)
            except DAMAGE as error:
                cause = f" ({error})" if isinstance(error, RunError) else ""
                fallback = "" if path == paths[-1] else "; falling back to the one before it"
                log.warning("Checkpoint %s is damaged%s%s.", path, cause, fallback)
        if paths:
            raise RunError(f"No checkpoint in {self.folder} can be read. Remove them to start again.")
        return None

    def _read(self, name: str) -> Any:
        entry, file = ENTRY.fullmatch(name), self._journal / name
        if not (entry and file.is_file() and _digest(content := file.read_bytes()) == entry["digest"]):
            raise RunError(f"journal/{name} is missing or changed")
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob(OURS), reverse=True)


def _serialised(content: Any) -> memoryview:
    # In memory first, because torch reports a failed write as an opaque error.
    file = io.BytesIO()
    torch.save(content, file)
    return file.getbuffer()


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
