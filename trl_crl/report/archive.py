"""Many runs in one small file, with all that a report draws and nothing else."""

import io
import json
import lzma
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from trl_crl.report.groups import group_runs
from trl_crl.report.runs import TABLES, ReportError, Run, load_runs
from trl_crl.runs.files import write_atomically
from trl_crl.runs.format import MACHINE_KEYS

SUFFIX = ".tar.xz"
MOST_BYTES = 4 << 30
# Figures show these for a group's lowest seed alone.
ONE_SEED_TABLES = ("trajectories", "embeddings")


def pack(dirs: Sequence[Path], archive: Path) -> None:
    """Save the finished runs and the optima under `dirs`. Summaries are exact, and tables have 3 digits."""
    if not archive.name.endswith(SUFFIX):
        raise ReportError(f"an archive's name must end in {SUFFIX}, not {archive.name}")
    runs, damaged = load_runs(dirs)
    if damaged:
        raise ReportError("; ".join(f"{path} is damaged: {cause}" for path, cause in damaged.items()))
    files = {path.name: path.read_bytes() for folder in dirs for path in folder.rglob("optimum-*.json")}
    groups = [group for groups in group_runs(runs).values() for group in groups]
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
    try:
        write_atomically(archive, packed.getbuffer())
    except OSError as error:
        raise ReportError(f"cannot write {archive}: {error.strerror}") from error


def _files(run: Run, first: bool) -> Iterator[tuple[str, bytes]]:
    config = yaml.safe_load((run.path / "config.yaml").read_bytes())
    experiment = {key: value for key, value in config.items() if key not in MACHINE_KEYS}
    yield "config.yaml", yaml.safe_dump(experiment, sort_keys=False).encode()
    for name in ("run.json", "summary.json", "timings.json"):
        if (run.path / name).exists():
            yield name, json.dumps(json.loads((run.path / name).read_bytes())).encode()
    for name in TABLES:
        table = getattr(run, name)
        table = table.astype({column: int for column in ("episode", "task", "step") if column in table})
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
            if source.name.endswith(SUFFIX)
            else source
            for number, source in enumerate(sources)
        ]


def _unpack(archive: Path, folder: Path) -> Path:
    try:
        with tarfile.open(archive, "r:xz") as tar:
            total = 0
            for member in tar:
                total += member.size
                if total > MOST_BYTES:
                    raise ReportError(f"{archive} unpacks to more than {MOST_BYTES >> 30} GB")
                tar.extract(member, folder, filter="data")
    except (OSError, EOFError, lzma.LZMAError, tarfile.TarError) as error:
        raise ReportError(f"cannot read {archive}: {getattr(error, 'strerror', None) or error}") from error
    return folder
