"""Compiled libraries on disk, shared by runs and by machines."""

import atexit
import functools
import hashlib
import logging
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

MOST_FILES = 8  # Of kernels, beside a library.
log = logging.getLogger(__name__)


def cache_dir() -> Path:
    """Where compiled libraries are kept: `TRL_CRL_CACHE`, or else `~/.cache/trl_crl`."""
    return Path(os.path.expanduser(os.environ.get("TRL_CRL_CACHE") or "~/.cache/trl_crl")).absolute()


def cpp_compiler() -> tuple[str, str | None]:
    """The name of the compiler that Inductor will call, and its path if it is installed."""
    name = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    return name, shutil.which(name)


def library(identity: object, build: Callable[[Path], None]) -> Path:
    """The intact library for `identity`. If there is none, `build` writes it at the path that it is given."""
    name = hashlib.sha256(repr((identity, _toolchain())).encode()).hexdigest()[:24] + ".so"
    path = cache_dir() / name
    if _is_intact(path):
        return path
    try:
        return _store(path, build)
    except OSError as error:
        return _store(_spare_directory(path.parent, error.strerror) / name, build)


def _toolchain() -> object:
    # The compiler's size and date tell its releases apart without the cost of running it.
    name, path = cpp_compiler()
    return platform.libc_ver(), name, path and (os.path.getsize(path), int(os.path.getmtime(path)))


def _store(path: Path, build: Callable[[Path], None]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The jobs of a sweep wait for one compilation instead of each repeating it.
    with FileLock(path.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        if not _is_intact(path):
            built = Path(scratch, path.name)
            build(built)
            built.with_suffix(".sum").write_bytes(_checksum(built))
            for number in range(MOST_FILES):
                path.with_suffix(f".{number}.so").unlink(missing_ok=True)
            # Renamed, since writing over a library crashes the processes that have loaded it.
            for file in Path(scratch).iterdir():
                file.replace(path.with_name(file.name))
    return path


def _is_intact(path: Path) -> bool:
    """Loading a damaged library kills the process, so it is checked first."""
    try:
        return path.with_suffix(".sum").read_bytes() == _checksum(path)
    except OSError:
        return False


def _checksum(path: Path) -> bytes:
    """Of the library and the files that go with it."""
    others = [path.with_suffix(".json"), *(path.with_suffix(f".{number}.so") for number in range(MOST_FILES))]
    digest = hashlib.sha256(path.name.encode() + path.read_bytes())
    for other in filter(Path.exists, others):
        digest.update(other.read_bytes())
    return digest.hexdigest().encode()


@functools.cache
def _spare_directory(unwritable: Path, cause: str | None) -> Path:
    log.warning("Cannot write %s (%s), so each run compiles again. Set TRL_CRL_CACHE.", unwritable, cause)
    directory = tempfile.mkdtemp(prefix="trl_crl")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
