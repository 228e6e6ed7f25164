"""Train an agent on a sequence of hidden tasks. The same command again resumes it."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from trl_crl import process
from trl_crl.config import launchers, overrides
from trl_crl.config.layers import traced
from trl_crl.config.library import Library
from trl_crl.config.schema import described_keys
from trl_crl.config.typed import typed
from trl_crl.errors import ConfigError

MEASURES = ("online", "current", "all_tasks", "worst_task", "next_task", "forgetting", "held_out")


def main() -> None:
    parser = argparse.ArgumentParser("python -m trl_crl.train", description=__doc__, add_help=False)
    parser.add_argument("settings", nargs="*", help="files such as mine.yaml, and key=value overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values such as seed=0,1,2")
    parser.add_argument("-cd", "--config-dir", type=Path, help="a folder with groups and studies of your own")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print each value with its source, and stop")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, work out the interpolations")
    parser.add_argument("-h", "--help", action="store_true", help="list the groups and keys")
    arguments = parser.parse_intermixed_args()
    with process.exit_on_user_error():
        library = Library(arguments.config_dir)
        if arguments.help:
            print("\n".join(_help(parser, library)))
            return
        jobs = list(overrides.jobs(arguments.settings, library))
        if arguments.cfg:
            print(
                "\n---\n".join(
                    "\n".join(traced(job.settings(resolve=arguments.resolve), job.layers)) for job in jobs
                )
            )
            return
        in_sweep = arguments.multirun or any(job.in_study for job in jobs)
        if len(jobs) > 1 and not in_sweep:
            raise ConfigError(
                f"These settings are {len(jobs)} runs. Add -m to sweep, or write a list as key=[a,b]."
            )
        settings = [_checked(job, in_sweep) for job in jobs]
        if launchers.on_cluster(jobs) and in_sweep:
            distinct = [job for place, job in enumerate(settings) if job not in settings[:place]]
            launchers.launch(launchers.launcher_config(jobs, library), library, _run_remotely, distinct)
        else:
            _run(settings, in_sweep)


def _help(parser: argparse.ArgumentParser, library: Library) -> Iterator[str]:
    yield parser.format_help().rstrip()
    groups = {group: ", ".join(library.options(group)) for group in library.groups}
    groups["encoder"] = ", ".join(library.encoders)
    for title, rows in (("groups", groups), ("keys", described_keys())):
        yield f"\n{title}:"
        yield from (f"  {key:32}{text}" for key, text in rows.items())


def _checked(job: overrides.Job, in_sweep: bool) -> dict[str, Any]:
    settings = job.settings()
    typed(settings)  # Most mistakes show here, before the slow imports.
    if in_sweep and settings["run_dir"] is not None and not OmegaConf.is_interpolation(job.config, "run_dir"):
        settings["runs_root"], settings["run_dir"] = settings["run_dir"], None
    return settings


def _run_remotely(settings: dict[str, Any]) -> None:
    from trl_crl.sweep import remote_job

    remote_job(settings)


def _run(jobs: list[dict[str, Any]], in_sweep: bool) -> None:
    if in_sweep:
        process.job_context()
    process.prepare()
    from trl_crl.api import train_config
    from trl_crl.config.validation import validate
    from trl_crl.sweep import sweep

    configs = [validate(job) for job in jobs]
    if in_sweep:
        sweep(configs)
        return
    result = train_config(configs[0])
    units = ["error", "return", *["success"] * ("all_tasks_success" in result.summary)]
    print(f"\n{'':12}" + "".join(f"{unit:>10}" for unit in units))
    for name in (name for name in MEASURES if f"{name}_return" in result.summary):
        values = (
            result.summary.get(f"{name}_{unit}".replace("forgetting_error", "forgetting")) for unit in units
        )
        print(f"{name:12}" + "".join(f"{'-' if value is None else f'{value:.3f}':>10}" for value in values))
    print(f"\nRun:    {result.run_dir}" + (f"\nReport: {result.report}" if result.report else ""))


if __name__ == "__main__":
    main()
