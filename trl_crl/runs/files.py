"""Writing files that a crash cannot leave half-written, and that no link can send elsewhere."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trl_crl.errors import RunError

Row = Mapping[str, float | None]


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Goes round our own writes alone: an env's OSError is no failure to write."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise RunError(
            f"Cannot write {error.filename or place}: {cause}. Earlier saves are intact."
        ) from error


def inside(root: Path, *names: str) -> Path:
    """The folder `root/names`, unless a link leads it out of `root`."""
    folder = root
    for name in names:
        folder /= name
        if not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(root)):
            raise RunError(f"Cannot write {folder}: it is a link that leads out of {root}.")
    return folder


def vacated(path: Path) -> Path:
    """`path` with nothing at it, so that a link there is replaced and not written through."""
    path.unlink(missing_ok=True)
    return path


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    with writing(path):
        partial = vacated(path.with_name(path.name + ".partial"))
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def append_rows(path: Path, rows: Iterable[Row]) -> bool:
    """Add numbers to a CSV file. None, or a missing entry, is an empty cell.

    Returns whether earlier lines had to be written again, to make room for a new column.
    """
    if not (rows := list(rows)):
        return False
    with writing(path):
        if path.is_symlink():
            raise RunError(f"Cannot write {path}: it is a link.")
        with path.open("a+", newline="") as file:
            file.seek(0)
            known = file.readline().rstrip("\n").split(",") if path.stat().st_size else []
            columns = list(dict.fromkeys([*known, *(name for row in rows for name in row)]))
            lines = [",".join(_cell(row.get(name)) for name in columns) + "\n" for row in rows]
            if columns == known:
                file.write("".join(lines))
                return False
            earlier = [line.rstrip("\n") + "," * (len(columns) - len(known)) + "\n" for line in file]
            header = ",".join(columns) + "\n"
            if not known:
                file.write("".join([header, *lines]))
                return False
    write_atomically(path, "".join([header, *earlier, *lines]).encode())
    return True


def _cell(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.7g}"
