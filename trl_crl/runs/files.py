"""Writing files that a crash cannot leave half-written, and tables that grow by rows."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trl_crl.errors import RunError

Row = Mapping[str, float | None]


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = error.filename or folder
        raise RunError(
            f"Cannot write {place}: {error.strerror or error}. Earlier checkpoints are intact."
        ) from error


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def append_rows(path: Path, rows: Iterable[Row]) -> None:
    """Add numbers to a CSV file, which takes its header from its first row. None is an empty cell."""
    with path.open("a", newline="") as file:
        has_header = file.tell() > 0
        for row in rows:
            if not has_header:
                file.write(",".join(row) + "\n")
                has_header = True
            file.write(",".join(map(_cell, row.values())) + "\n")


def _cell(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.7g}"
