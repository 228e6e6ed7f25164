import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import hydra
import pytest

from tests.helpers import TINY, command, results, run_command
from trl_crl import train as train_command
from trl_crl.api import train
from trl_crl.config import launchers
from trl_crl.config.library import Library
from trl_crl.config.overrides import compose
from trl_crl.config.typed import typed

ROOT = Path(__file__).parents[2]


def alone(folder, *overrides):
    return results(train(*TINY, *overrides, f"run_dir={folder}").run_dir)


def test_train_then_evaluate_from_another_folder(tmp_path):
    experiment = tmp_path / "conf" / "experiment" / "mine.yaml"
    experiment.parent.mkdir(parents=True)
    experiment.write_text("# @package _global_\nseed: 7\n", "utf-8-sig", newline="\r\n")
    done = run_command(
        "train", "--config-dir", "conf", "experiment=mine", *TINY, "agent=3RL", "report=true", cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")
    (run_dir,) = tmp_path.glob("runs/point-3rl-*/seed7")
    summary = json.loads((run_dir / "summary.json").read_text())
    assert "block 3/3, error" in done.stdout and f"{summary['all_tasks_error']:.3f}" in done.stdout
    assert (tmp_path / done.stdout.split("Report: ")[1].strip()).is_file()
    assert {path.name for path in tmp_path.iterdir()} == {"conf", "runs"}

    done = run_command("evaluate", run_dir, "--out", tmp_path / "scored")
    assert f"{summary['all_tasks_error']:.3f}" in done.stdout.split("mean")[1]
    assert (tmp_path / "scored" / "animation.gif").is_file()


@pytest.mark.parametrize("override", ["agent=ppo", "replay.beta=1.5"])
def test_bad_input_has_no_traceback(override, tmp_path):
    done = run_command("train", override, cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.startswith(override) and len(done.stderr.splitlines()) <= 2


def test_help_gives_units():
    assert "size of the whole buffer, in transitions" in run_command("train", "--help").stdout


def test_a_sweep_survives_a_failure_and_finishes_it_later(tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "episodes.csv").write_text("in the way")
    arguments = "-m", *TINY, "seed=0,1,2", "run_dir='${seed}'"
    done = run_command("train", *arguments, cwd=tmp_path)
    assert done.returncode == 1 and "1 of 3 runs failed: 1" in done.stderr
    (tmp_path / "1" / "episodes.csv").unlink()
    done = run_command("train", *arguments, cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.count("has already finished") == 2
    for seed in (1, 2):
        assert results(tmp_path / str(seed)) == alone(tmp_path / f"alone{seed}", f"seed={seed}")


SIZES = {"paper": 12, "recency": 5, "quick": 4, "scout": 2, "retain": 7, "benchmarks": 15}
SIZES |= {"mitigations": 18, "ablation": 14, "schedules": 8, "controls": 8, "published": 4, "metaworld": 13}
SIZES |= {"retain_returns": 5, "retain_schedules": 25, "retain_noise": 15, "readings": 24, "updates": 6}


@pytest.mark.parametrize("experiment", Library().files.get_group_options("experiment"))
def test_typed_seeds_replace_an_experiments_own(experiment, tmp_path, monkeypatch):
    jobs, count = [], SIZES[experiment]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train", f"experiment={experiment}", "seed=3"])
    monkeypatch.setattr(train_command, "_run", lambda settings, in_sweep: jobs.extend(settings))
    train_command.main()
    assert [job["seed"] for job in jobs] == [3] * count == [3] * len({typed(job).path for job in jobs})


def main(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["train", *arguments])
    train_command.main()


def test_each_value_is_printed_with_its_source(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my file.yaml").write_text("env: reacher\nsac: {tau: 0.5}\n")
    arguments = "my file.yaml", "variant=two_layers", "network.hidden.1=9"
    main(monkeypatch, arguments[0], "--cfg", "job", *arguments[1:], "seed=3,4")
    first, second = capsys.readouterr().out.split("---\n")
    sources = {
        value.strip(): source
        for value, source in (line.split("  # ") for line in first.splitlines() if "#" in line)
    }
    assert {
        "seed: 3": "command line",
        "hidden: [64, 9]": "command line",
        "tau: 0.5": "my file.yaml",
        "name: scout-two-layers": "configs/experiment/ablation.yaml: rows.two_layers",
        "gamma: 0.95": "configs/env/reacher.yaml: tuned.scout",
        "scout_steps: 2": "configs/agent/scout.yaml",
        "layer_norm: true": "configs/env/reacher.yaml",
        "alpha_init: 0.1": "configs/config.yaml",
    }.items() <= sources.items()
    Path("printed.yaml").write_text(second)
    assert compose("printed.yaml") == compose(*arguments, "seed=4")


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice",
    [
        "defaults: [{override /hydra/launcher: slurm}]\nhydra: {launcher: {partition: long}}",
        "hydra/launcher: slurm\nhydra.launcher.partition: long",
    ],
)
@pytest.mark.parametrize("group", ["experiment", "agent"])
def test_a_launcher_that_a_swept_group_chooses_is_used(group, choice, tmp_path, monkeypatch, capsys):
    (tmp_path / group).mkdir()
    for seed, name in enumerate("ab"):
        (tmp_path / group / f"{name}.yaml").write_text(f"# @package _global_\n{choice}\nseed: {seed}")
    launched = []
    monkeypatch.setattr(launchers, "launch", lambda config, _, __, jobs: launched.extend([config, jobs]))
    main(monkeypatch, "-m", "--config-dir", str(tmp_path), f"{group}=a,b", "threads=3")
    launcher, jobs = launched[0].hydra.launcher, launched[1]
    assert launcher["_target_"].endswith("SlurmLauncher")
    assert (launcher.partition, launcher.cpus_per_task, [job["seed"] for job in jobs]) == ("long", 3, [0, 1])
    with pytest.raises(SystemExit):
        main(
            monkeypatch,
            "-m",
            "--config-dir",
            str(tmp_path),
            f"{group}=a,{'sac' if group == 'agent' else 'quick'}",
        )
    assert "these jobs choose basic and slurm" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=0,1", "Add -m"),
        ("-m hydra.launcher=slurm", "hydra/launcher=slurm"),
        ("-m hydra.launcher.partition=long", "hydra/launcher=slurm"),
        pytest.param(
            "-m hydra/launcher=slurm hydra.launcher.partiton=long",
            "Cannot set hydra.launcher.partiton",
            marks=pytest.mark.slow,
        ),
        pytest.param("-m hydra/launcher=slurm threads=1,2", "must share threads", marks=pytest.mark.slow),
        ("--config-dir nowhere", "nowhere is not a folder"),
    ],
)
def test_a_command_that_cannot_be_followed_is_refused(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(monkeypatch, *arguments.split())
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("sweep", "number"), [([], signal.SIGINT), (["-m", "seed=0,1"], signal.SIGTERM)])
def test_a_signal_to_the_command_saves_every_run(sweep, number, tmp_path):
    arguments = command("train", *sweep, *TINY, "schedule.episodes_per_task=1e4", "workers=2")
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while len(list(tmp_path.rglob("episodes.csv"))) < (2 if sweep else 1):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(number)
        message = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Traceback" not in message
    assert message.count("Saved at episode") == len(list(tmp_path.rglob("*.pt"))) == (2 if sweep else 1)


@pytest.mark.slow
def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "120", "rows", "20"], stdin=theirs, check=True)
    subprocess.run(command("train", *TINY), cwd=tmp_path, stderr=theirs, check=True)
    shown = os.read(ours, 100_000).decode()
    assert "block 3/3, error" in shown and "18/18" in shown and "ep/s" in shown


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["submitit_local", "ray_cluster"])
def test_a_job_on_a_launcher_equals_that_job_alone(launcher, tmp_path):
    local_only = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    arguments = "-m", f"hydra/launcher={launcher}", *TINY, "seed=0,1", f"run_dir={tmp_path}"
    done = run_command("train", *arguments, cwd=tmp_path, env=os.environ | local_only)
    assert done.returncode == 0, done.stderr
    swept = sorted(tmp_path.glob("point-rd-*/seed*"))
    assert [results(path) for path in swept] == [
        alone(tmp_path / f"alone{seed}", f"seed={seed}") for seed in (0, 1)
    ]


@pytest.mark.slow
def test_the_slurm_launcher_requeues():
    with hydra.initialize_config_module("trl_crl.configs", version_base="1.3"):
        settings = hydra.compose("config", ["hydra/launcher=slurm", "threads=3"], return_hydra_config=True)
    launcher = settings.hydra.launcher
    assert launcher["_target_"].endswith("SlurmLauncher") and launcher["max_num_timeout"] > 0
    assert (launcher["cpus_per_task"], launcher["additional_parameters"]) == (3, {"requeue": True})


@pytest.mark.slow
def test_tensorboard_gets_the_results(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    summary = train(*TINY, "logger=tensorboard", f"run_dir={tmp_path}").summary
    last = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("evaluation/all_tasks_error")[-1]
    assert (last.step, last.value) == (18, pytest.approx(summary["all_tasks_error"]))


@pytest.mark.slow
def test_wandb_gets_the_results(tmp_path):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    done = run_command("train", *TINY, "logger=wandb", f"run_dir={tmp_path}", env=os.environ | offline)
    assert done.returncode == 0, done.stderr
    (stored,) = tmp_path.glob("wandb/offline-*/*.wandb")
    assert b"evaluation/all_tasks_error" in stored.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_trains_and_reports_beside_folders_named_like_ours(origin, tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    subprocess.run(["git", "clone", "--quiet", ROOT, source], check=True)
    pip, package = [sys.executable, "-m", "pip", "--quiet"], f"git+{source.as_uri()}"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", site, package], check=True)
    assert (site / "trl_crl" / "py.typed").exists()
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"trl_crl"}
    for name in ("envs", "configs"):
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise SystemExit('imported the wrong package')")
    options = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = subprocess.check_output(
        [sys.executable, "-c", "import trl_crl.configs as c; print(c.__file__)"], **options
    )
    assert where.decode().startswith(str(site))
    done = run_command("train", *TINY, "report=true", **options)
    assert done.returncode == 0 and "Report: " in done.stdout, done.stderr
    assert run_command("report", "runs", **options).returncode == 0 and (work / "reports/index.html").exists()
