"""Hands a sweep to one of Hydra's cluster launchers."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from trl_crl.config.layers import Layer, explaining, last, merged
from trl_crl.config.library import Library
from trl_crl.config.overrides import Job
from trl_crl.errors import ConfigError

Task = Callable[[dict[str, Any]], None]


def on_cluster(jobs: Sequence[Job]) -> bool:
    names = sorted({last(job.layers, "hydra/launcher") for job in jobs})
    if len(names) > 1:
        raise ConfigError(f"A sweep has one launcher, but these jobs choose {' and '.join(names)}.")
    if names == ["basic"] and any(key.startswith("hydra.launcher") for key in _hydra_values(jobs[0])):
        raise ConfigError("hydra.launcher has no settings until you choose one, as in hydra/launcher=slurm.")
    return names != ["basic"]


def _hydra_values(job: Job) -> dict[str, Any]:
    values = {key: value for layer in job.layers for key, value in layer.values.items()}
    return {key: value for key, value in values.items() if re.match(r"hydra\.(?!sweeper|mode)", key)}


def launcher_config(jobs: Sequence[Job], library: Library) -> DictConfig:
    """Hydra's own config, beside the settings of the first job, which its interpolations read."""
    if len({repr((_hydra_values(job), job.config.threads, job.config.device)) for job in jobs}) > 1:
        raise ConfigError("Jobs that one launcher starts must share threads, device and hydra's settings.")
    version.setbase("1.3")
    JobRuntime().set("name", "train")
    choice = f"hydra/launcher={last(jobs[0].layers, 'hydra/launcher')}"
    with explaining():
        config = library.loader.load_configuration(
            "config", [choice, "hydra.mode=MULTIRUN"], RunMode.MULTIRUN
        )
        OmegaConf.set_struct(config, False)
        config.update(jobs[0].config)
        merged([Layer("the settings", _hydra_values(jobs[0]))], config)
        # The launcher composes again for each job, from these overrides alone.
        folder = QuotedString(str(config.hydra.sweep.dir), Quote.single).with_quotes()
        config.hydra.overrides.hydra.append(f"hydra.sweep.dir={folder}")
    return config


def launch(config: DictConfig, library: Library, task: Task, settings: list[dict[str, Any]]) -> None:
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(library.loader, Callbacks(config)),
        task_function=lambda job: task(settings[job.number]),
        config=config,
    )
    for result in launcher.launch([[f"+number={number}"] for number in range(len(settings))], 0):
        _ = result.return_value  # Raises what the job raised.
