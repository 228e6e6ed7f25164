"""Who else hears about a run as it goes: the terminal, and TorchRL's loggers."""

import bisect
import logging
import secrets
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchrl.record.loggers import TensorboardLogger, WandbLogger
from tqdm import tqdm

from trl_crl.runs.files import inside, write_atomically, writing

log = logging.getLogger(__name__)


class Monitor:
    """`position` counts what the run's budget does: episodes, or env steps."""

    def start(self, position: int) -> None:
        """Training begins, or resumes."""

    def record(self, position: int, values: Mapping[str, float]) -> None:
        """`values` are named "train/...", "losses/...", "within_task/..." or "evaluation/..."."""

    def close(self) -> None:
        """The run has finished or stopped."""


class Progress(Monitor):
    """A bar on a terminal, and elsewhere a line after each evaluation. `ends` are those of the tasks."""

    def __init__(self, ends: Sequence[int], counted: str, label: str = "", bar: bool = True) -> None:
        self._ends, self._counted, self._label = ends, counted, label
        self._wants_bar = bar and sys.stderr.isatty()
        self._bar: tqdm | None = None
        self._first: tuple[int, float] | None = None
        self._unit, self._score = "error", float("nan")

    def record(self, position: int, values: Mapping[str, float]) -> None:
        total = self._ends[-1]
        position = min(position, total)  # The last round may run over a budget in steps.
        # Timing starts at the first record, so that compilation does not count against the speed.
        if self._first is None:
            self._first = position, time.monotonic()
            if self._wants_bar:
                self._bar = tqdm(
                    total=total,
                    initial=position,
                    unit="ep" if self._counted == "episode" else "step",
                    dynamic_ncols=True,
                )
        if "train/return" in values:
            self._unit = "error" if "train/error" in values else "return"
            self._score = values[f"train/{self._unit}"]
        task = f"block {bisect.bisect_left(self._ends, position) + 1}/{len(self._ends)}"
        status = f"{task}, {self._unit} {self._score:.2f}"
        if self._bar is not None:
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(position - self._bar.n)
        elif (overall := values.get(f"evaluation/all_tasks_{self._unit}")) is not None:
            speed = (position - self._first[0]) / (time.monotonic() - self._first[1])
            left = tqdm.format_interval((total - position) / speed) if speed else "?"
            log.info(
                "%s%s, all tasks %.2f, %.0f %ss/s, %s left",
                self._label,
                status,
                overall,
                speed,
                self._counted,
                left,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class ExternalLogger(Monitor):
    """TensorBoard or Weights & Biases. Both keep their files inside the run directory."""

    def __init__(self, kind: str, run_dir: Path, config: Mapping[str, Any]) -> None:
        self._kind, self._run_dir, self._config = kind, run_dir, config
        self._logger: TensorboardLogger | WandbLogger | None = None

    def start(self, position: int) -> None:
        with writing(inside(self._run_dir, self._kind)):
            self._logger = (
                self._tensorboard(position) if self._kind == "tensorboard" else self._wandb(position)
            )

    def _tensorboard(self, position: int) -> TensorboardLogger:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        logger = TensorboardLogger("tensorboard", str(self._run_dir))
        # A restart hides the steps from its own on. TensorBoard takes the first that it meets for a start.
        for _ in range(2):
            restart = Event(session_log=SessionLog(status=SessionLog.START))
            logger.experiment.file_writer.add_event(restart, step=position + 1)
        return logger

    def _wandb(self, position: int) -> WandbLogger:
        """A resume continues the W&B run whose id is stored, and a start begins another."""
        file = self._run_dir / "wandb-id"
        if position and file.is_file():
            identity = file.read_text().strip()
        else:
            # Without that file, W&B's own folders end in the id.
            folders = sorted(self._run_dir.glob("wandb/*run-*-*")) if position else []
            identity = folders[-1].name.rpartition("-")[2] if folders else secrets.token_hex(8)
            write_atomically(file, f"{identity}\n".encode())
        name = "/".join(self._run_dir.parts[-2:])
        logger = WandbLogger(
            name, save_dir=self._run_dir, id=identity, project="trl_crl", log_env_packages=False
        )
        logger.log_hparams(dict(self._config))
        return logger

    def record(self, position: int, values: Mapping[str, float]) -> None:
        assert self._logger is not None
        with writing(self._run_dir / self._kind):
            self._logger.log_metrics(dict(values), step=position)
            if self._kind == "tensorboard":  # Or a kill would lose steps that a checkpoint has passed.
                self._logger.experiment.flush()

    def close(self) -> None:
        if self._logger is not None:
            experiment = self._logger.experiment
            (experiment.close if self._kind == "tensorboard" else experiment.finish)()
