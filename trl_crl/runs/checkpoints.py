"""A run's checkpoints: tensors and plain data only, so loading one runs no code."""

import io
import logging
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from trl_crl.errors import RunError
from trl_crl.runs.files import inside, write_atomically, writing

KEPT = 2
# Whatever else is in the folder is the user's.
OURS = "[0-9]" * 12 + ".pt"
log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, episode: int, state: dict[str, Any]) -> None:
        # Serialised first, because torch reports a failed write as an opaque error.
        content = io.BytesIO()
        torch.save(state, content)
        path = self.writable_folder() / f"{episode:012d}.pt"
        with writing(path):
            self.folder.mkdir(exist_ok=True)
            write_atomically(path, content.getbuffer())
            # Files past this one were found damaged on resuming, and must not crowd out a sound one.
            older = [other for other in self._newest_first() if other <= path]
            for stale in (*older[KEPT:], *self.folder.glob(f"{OURS}.partial")):
                stale.unlink()

    def writable_folder(self) -> Path:
        return inside(self.folder.parent, self.folder.name)

    def load(self) -> dict[str, Any] | None:
        """The newest checkpoint that is whole, or None if there never was one."""
        paths = self._newest_first()
        for path in paths:
            try:
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip() is not None:  # torch itself does not verify its checksums.
                        raise zipfile.BadZipFile
                return torch.load(path, map_location="cpu", weights_only=True)
            except (
                zipfile.BadZipFile,
                zlib.error,
                pickle.UnpicklingError,
                EOFError,
                OSError,
                RuntimeError,
                ValueError,
            ):
                fallback = "" if path == paths[-1] else "; falling back to the one before it"
                log.warning("Checkpoint %s is damaged%s.", path, fallback)
        if paths:
            raise RunError(f"No checkpoint in {self.folder} can be read. Remove them to start again.")
        return None

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob(OURS), reverse=True)
