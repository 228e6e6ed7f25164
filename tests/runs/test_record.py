"""A run's settings are what its run.json says, whatever happens to its other files."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.helpers import TINY, stored_files
from trl_crl.api import evaluate_run, load_run, train
from trl_crl.errors import RunError
from trl_crl.report import ReportError, write_report
from trl_crl.report.archive import pack
from trl_crl.report.groups import group_runs
from trl_crl.report.runs import load_runs
from trl_crl.runs.directory import RunDirectory
from trl_crl.training.assessor import Assessor

KINDS = Path(__file__).parents[1] / "fixtures" / "format-1-kinds"
SAC = (*TINY, "agent=sac")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(*SAC, "checkpoint_seconds=0", f"run_dir={tmp_path_factory.mktemp('run')}").run_dir


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    (folder / "mine").write_text("mine")
    yield folder
    assert stored_files(folder) == {folder / "mine": b"mine"}


def edit(run, key, value):
    config = section = yaml.safe_load((run / "config.yaml").read_text())
    *parents, leaf = key.split(".")
    for parent in parents:
        section = section[parent]
    section[leaf] = value
    (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def unfinish(run):
    (run / "summary.json").unlink()
    max((run / "checkpoints").iterdir()).unlink()


def again(run, *overrides):
    return train(str(run / "config.yaml"), f"run_dir={run}", *overrides)


def test_every_reader_refuses_an_edited_config(run, tmp_path):
    edit(run, "sac.gamma", 0.5)
    before = stored_files(run)
    for read in (
        lambda: again(run),
        lambda: train(*SAC, f"run_dir={run}"),
        lambda: load_run(run),
        lambda: write_report([run], tmp_path / "out"),
        lambda: pack([run], tmp_path / "out.tar.xz"),
    ):
        with pytest.raises((RunError, ReportError), match=r"sac\.gamma is 0\.7, not 0\.5"):
            read()
    assert stored_files(run) == before


def test_machine_keys_may_be_edited_and_a_copy_is_a_new_run(run, tmp_path):
    edit(run, "threads", 2)
    assert load_run(run).episode == 18
    (copy := tmp_path / "copy").mkdir()
    shutil.copy(run / "config.yaml", copy)
    edit(copy, "schedule.tasks", 2)
    assert again(copy, "threads=1").summary["episodes"] == 12


def test_a_missing_file_relabels_nothing(run):
    (run / "config.yaml").unlink()
    with pytest.raises(RunError, match=r"agent\.name is sac, not retain"):
        train(*TINY, "agent=retain", f"run_dir={run}")
    with pytest.raises(RunError, match=r"config\.yaml is damaged: No such file"):
        load_run(run)
    train(*SAC, f"run_dir={run}")
    assert load_run(run).config.agent.name == "sac"
    (run / "run.json").unlink()
    with pytest.raises(RunError, match="is not a run, yet has"):
        train(*SAC, f"run_dir={run}")


def test_a_path_is_compared_but_not_stored(tmp_path):
    settings = yaml.safe_load((KINDS / "sac" / "config.yaml").read_text())
    settings["env"]["model"] = [str(tmp_path / "a.xml")]
    with RunDirectory(tmp_path).claim(settings):
        assert str(tmp_path) not in (tmp_path / "run.json").read_text()
    settings["env"]["model"] = [str(tmp_path / "b.xml")]
    with pytest.raises(RunError, match=r"env\.model is"), RunDirectory(tmp_path).claim(settings):
        pass


def test_a_released_run_gains_the_record_and_pools_with_new_seeds(tmp_path):
    run = shutil.copytree(KINDS / "unfinished", tmp_path / "old")
    again(run)
    train(str(run / "config.yaml"), "seed=1", f"run_dir={tmp_path / 'new'}")
    ((group,),) = group_runs(load_runs([tmp_path])[0]).values()
    assert list(group.scores()) == [0, 1]
    edit(run, "sac.tau", 0.5)
    with pytest.raises(RunError, match=r"sac\.tau"):
        load_run(run)


def test_no_released_run_is_taken_for_edited():
    assert load_runs([KINDS.parent])[1] == {}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("schedule.tasks", 5),
        ("schedule.episodes_per_task", 9),
        ("schedule.start_angle", 1.0),
        ("env.goal_radius", 5.0),
        ("evaluation.every", 2),
        ("train.updates_per_episode", 7),
        ("precision", "bf16"),
        ("agent.encoders", {}),
        ("network.hidden", [5, 5]),
    ],
)
def test_a_released_run_is_held_to_its_other_files(key, value, tmp_path):
    run = shutil.copytree(KINDS / "unfinished", tmp_path / "run")
    edit(run, key, value)
    before = stored_files(run)
    with pytest.raises(RunError, match=r"does not fit its config\.yaml" if "network" in key else key):
        again(run)
    assert stored_files(run) == before


def test_a_released_run_is_held_to_its_folder_and_needs_its_config(tmp_path):
    run = shutil.copytree(KINDS / "sac", tmp_path / "point-sac-0123456789" / "seed0")
    edit(run, "run_dir", None)
    with pytest.raises(RunError, match="is named after other settings"):
        load_run(run)
    (run / "config.yaml").unlink()
    with pytest.raises(RunError, match=r"config\.yaml is damaged: No such file"):
        train(*TINY, f"run_dir={run}")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("run.json", {"launches": ...}, "'launches' is missing"),
        ("run.json", {"launches": []}, "no launches"),
        ("run.json", {"launches": [3]}, "not a mapping"),
        ("run.json", {"launches": [{"episode": 0}]}, "'code' is missing"),
        ("run.json", {"format": "1"}, "'format' is '1'"),
        ("run.json", {"settings": None}, "'settings' is None"),
        ("summary.json", {"all_tasks_error": float("nan")}, "all_tasks_error is nan"),
        ("summary.json", {"online_return": -float("inf")}, "online_return is -inf"),
        ("summary.json", {"forgetting": "0.5"}, "forgetting is '0.5'"),
        ("summary.json", {"current_return": ...}, "'current_return' is missing"),
    ],
)
def test_damage_is_one_line_for_every_reader(name, change, cause, run, finished):
    content = json.loads((run / name).read_text()) | change
    (run / name).write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))
    with pytest.raises(RunError, match=f"^{run / name} is damaged: .*{cause}.*$"):
        train(*SAC, f"run_dir={run}")
    assert cause in load_runs([run, finished])[1][run]


def test_a_run_does_not_finish_with_a_measure_that_is_no_number(run, monkeypatch):
    unfinish(run)
    summary = Assessor.summary
    monkeypatch.setattr(Assessor, "summary", lambda *given: summary(*given) | {"forgetting": float("nan")})
    with pytest.raises(RunError, match="forgetting is nan"):
        again(run)
    assert not (run / "summary.json").exists()


def test_a_simulators_error_is_its_own(tmp_path, monkeypatch):
    def hang_up(self, episode):
        raise ConnectionResetError(104, "the simulator hung up")

    monkeypatch.setattr(Assessor, "assess", hang_up)
    with pytest.raises(ConnectionResetError):
        train(*SAC, f"run_dir={tmp_path}")
    with pytest.raises(RunError, match=r"Cannot write .*run\.json"):
        train(*SAC, f"run_dir={tmp_path / 'run.json' / 'run'}")


def test_a_users_files_among_the_checkpoints_are_left_alone(run, finished):
    unfinish(run)
    names = ("best.pt", "000000000018 copy.pt", "0.pt", "0000000000001.pt", "best.pt.partial")
    for name in names:
        (run / "checkpoints" / name).write_text(name)
    assert again(run).summary == RunDirectory(finished).summary()
    assert [(run / "checkpoints" / name).read_text() for name in names] == list(names)


def test_links_to_files_are_replaced_and_not_written_through(run, outside, finished):
    out = evaluate_run(load_run(run))[1]
    unfinish(run)
    (run / "report" / "point").mkdir(parents=True)
    names = [".lock", "episodes.csv", "run.json.partial", "summary.json.partial", "timings.json"]
    names += ["checkpoints/000000000018.pt.partial", "report/index.html", "report/runs.csv"]
    names += [f"report/point/{name}" for name in ("seeds.csv", "training-error.png", "training-error.pdf")]
    for path in (*(run / name for name in names), *out.iterdir()):
        path.unlink(missing_ok=True)
        path.symlink_to(outside / "mine")
    assert again(run, "report=true").summary == RunDirectory(finished).summary()
    assert evaluate_run(load_run(run))[1] == out
    assert not [path for path in run.rglob("*") if path.is_symlink()]


@pytest.mark.parametrize(
    "name",
    [
        "checkpoints",
        "report",
        "report/point",
        "evaluations",
        pytest.param("tensorboard", marks=pytest.mark.slow),
    ],
)
def test_a_link_to_a_folder_outside_is_refused(name, run, outside):
    (run / "summary.json").unlink()
    shutil.rmtree(run / name, ignore_errors=True)
    (run / name).parent.mkdir(exist_ok=True)
    (run / name).symlink_to(outside)
    with pytest.raises((RunError, ReportError), match=f"{name}: it is a link that leads out"):
        again(run, *{"t": ["logger=tensorboard"], "r": ["report=true"]}.get(name[0], []))
        evaluate_run(load_run(run))


def test_an_explicit_out_goes_where_it_says(run, tmp_path):
    (tmp_path / "real").mkdir()
    (run / "link").symlink_to(tmp_path / "real")
    evaluate_run(load_run(run), out=run / "link")
    assert (tmp_path / "real" / "scores.csv").is_file()
