"""Many runs in one small file, with all that a report draws and nothing else."""

import io
import json
import logging
import lzma
import os
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from trl_crl.errors import RunError
from trl_crl.report.groups import Group, group_runs
from trl_crl.report.optimum import load_optima
from trl_crl.report.runs import TABLES, ReportError, Run, load_runs, one_line
from trl_crl.runs.files import write_atomically
from trl_crl.runs.format import MACHINE_KEYS
from trl_crl.runs.record import read_mapping

SUFFIX = ".tar.xz"
MOST_BYTES = 4 << 30
# Figures show these for a group's lowest seed alone.
ONE_SEED_TABLES = ("trajectories", "embeddings")
logger = logging.getLogger(__name__)


def pack(dirs: Sequence[Path], archive: Path) -> None:
    """Save the finished runs and the optima under `dirs`. Summaries are exact, and tables have 3 digits."""
    if not archive.name.endswith(SUFFIX):
        raise ReportError(f"an archive's name must end in {SUFFIX}, not {archive.name}")
    runs, damaged = load_runs(dirs)
    if damaged:
        raise ReportError("; ".join(f"{path} is damaged: {cause}" for path, cause in damaged.items()))
    if not any(run.finished for run in runs):
        raise ReportError(f"no run has finished, so {archive} is left as it is")
    list(load_optima(dirs))  # A damaged one would make the archive unreadable.
    groups = [group for groups in group_runs(runs).values() for group in groups]
    try:
        write_atomically(Path(os.path.realpath(archive)), _packed(groups, dirs))
    except RunError as error:
        raise ReportError(str(error)) from error
    for group in groups:
        reasons = {run: "it is unfinished" for run in group.runs if not run.finished}
        reasons |= {
            run: f"it has the same config and seed as {kept.path}" for run, kept in group.duplicates.items()
        }
        for run, reason in reasons.items():
            logger.warning(one_line(f"{run.path} is left out of {archive}: {reason}"))


def _packed(groups: Sequence[Group], dirs: Sequence[Path]) -> bytes:
    files = {path.name: path.read_bytes() for folder in dirs for path in folder.rglob("optimum-*.json")}
    for number, group in enumerate(groups):
        for run in group.finished:
            for name, content in _files(run, first=run is group.finished[0]):
                files[f"group{number}/seed{run.seed}/{name}"] = content
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as tar:
        # Like files compress best side by side.
        for name in sorted(files, key=lambda name: (Path(name).name, name)):
            member = tarfile.TarInfo(name)
            member.size = len(files[name])
            tar.addfile(member, io.BytesIO(files[name]))
    return packed.getvalue()


def _files(run: Run, first: bool) -> Iterator[tuple[str, bytes]]:
    config = read_mapping(run.path / "config.yaml")
    experiment = {key: value for key, value in config.items() if key not in MACHINE_KEYS}
    yield "config.yaml", yaml.safe_dump(experiment, sort_keys=False).encode()
    for name in ("run.json", "summary.json", "timings.json"):
        if (run.path / name).exists():
            yield name, json.dumps(read_mapping(run.path / name)).encode()
    for name in TABLES:
        table = getattr(run, name)
        table = table.astype(
            {column: int for column in ("episode", "task", "step", "block") if column in table}
        )
        table = table.astype({"env_steps": "Int64"} if "env_steps" in table else {})
        if name == "within_task" and table.empty:
            continue
        rows = table if first or name not in ONE_SEED_TABLES else table[:0]
        yield (
            f"{name}.csv",
            rows.to_csv(index=False, float_format=None if name == "tasks" else "%.3g").encode(),
        )


@contextmanager
def unpacked(sources: Sequence[Path]) -> Iterator[list[Path]]:
    """`sources`, with each archive replaced by a temporary folder of its runs."""
    with tempfile.TemporaryDirectory() as scratch:
        yield [
            _unpack(source, Path(scratch, str(number), source.name))
            if source.name.endswith(SUFFIX) and not source.is_dir()
            else source
            for number, source in enumerate(sources)
        ]


def _unpack(archive: Path, folder: Path) -> Path:
    folder.mkdir(parents=True)
    try:
        with tarfile.open(archive, "r:xz") as tar:
            total = 0
            for member in tar:
                total += member.size
                if total > MOST_BYTES:
                    raise ReportError(f"{archive} unpacks to more than {MOST_BYTES >> 30} GB")
                tar.extract(member, folder, filter="data")
            for member in tar:
                if member.issym() and not os.path.exists(folder / member.name):
                    raise ReportError(f"cannot read {archive}: {member.name} is a link to nothing")
    except (KeyError, RecursionError) as error:
        raise ReportError(f"cannot read {archive}: it holds a link to nothing") from error
    except (OSError, EOFError, ValueError, lzma.LZMAError, tarfile.TarError) as error:
        raise ReportError(f"cannot read {archive}: {getattr(error, 'strerror', None) or error}") from error
    if not any(folder.rglob("run.json")) and not any(folder.rglob("optimum-*.json")):
        raise ReportError(f"no runs in {archive}")
    return folder
