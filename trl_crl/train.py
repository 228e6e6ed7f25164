"""python -m trl_crl.train [SETTINGS.yaml] [key=value ...]; with -m, a sweep."""

import os
import sys
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from trl_crl import process
from trl_crl.config.overrides import CONFIG_MODULE, composing, for_hydra, resolved
from trl_crl.config.typed import typed

MEASURES = ("online", "current", "all_tasks", "worst_task", "next_task")


def main() -> None:
    jobs: list[tuple[dict[str, Any], bool]] = []

    def receive(settings: DictConfig) -> None:
        """Hydra calls this once a job: here, or on a cluster's worker."""
        launch, job = HydraConfig.get(), resolved(settings)
        in_sweep = launch.mode == RunMode.MULTIRUN
        if in_sweep and job["run_dir"] is not None and not OmegaConf.is_interpolation(settings, "run_dir"):
            job["runs_root"], job["run_dir"] = job["run_dir"], None
        if in_sweep and not launch.launcher["_target_"].endswith(".BasicLauncher"):
            from trl_crl.sweep import remote_job

            remote_job(job)
        else:
            jobs.append((job, in_sweep))

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves errors to us.
    with process.exit_on_user_error():
        with composing():
            sys.argv[1:] = for_hydra(sys.argv[1:])
            hydra.main(f"pkg://{CONFIG_MODULE}", "config", version_base="1.3")(receive)()
        if jobs:
            _run([job for job, _ in jobs], in_sweep=jobs[0][1])


def _run(jobs: list[dict[str, Any]], in_sweep: bool) -> None:
    for job in jobs:
        typed(job)  # Most mistakes show here, before the slow imports.
    process.prepare()
    from trl_crl.api import train_config
    from trl_crl.config.validation import validate
    from trl_crl.sweep import sweep

    configs = [validate(job) for job in jobs]
    if in_sweep:
        sweep(configs)
        return
    result = train_config(configs[0])
    rows = {name: (f"{name}_error", f"{name}_return") for name in MEASURES}
    print(f"\n{'':12}{'error':>10}{'return':>10}")
    for name, keys in (rows | {"forgetting": ("forgetting", "forgetting_return")}).items():
        cells = ("-" if result.summary[key] is None else f"{result.summary[key]:.3f}" for key in keys)
        print(f"{name:12}" + "".join(f"{cell:>10}" for cell in cells))
    print(f"\nRun:    {result.run_dir}" + (f"\nReport: {result.report}" if result.report else ""))


if __name__ == "__main__":
    main()
