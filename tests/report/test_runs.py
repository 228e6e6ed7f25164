"""Finding and reading run directories, sound or not."""

from pathlib import Path

import pytest

from tests.report.synthetic import write_run
from trl_crl.report.runs import load_run, load_runs


def test_runs_are_found_at_any_depth_and_once(tmp_path):
    shallow, deep = write_run(tmp_path / "a"), write_run(tmp_path / "b/c/d", seed=1)
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to(deep)
    runs, damaged = load_runs([tmp_path, shallow, tmp_path / "latest"])
    assert [run.path for run in runs] == [shallow, deep]
    assert not damaged


def test_unfinished_run_keeps_only_whole_lines_and_whole_evaluations(tmp_path):
    path = write_run(tmp_path / "run", "srd", finished=False)
    (path / "episodes.csv").write_text("episode,task,error,return\n1,0,0.5,-3\n2,0,0.25,-1")
    lines = (path / "evaluation.csv").read_text().splitlines(keepends=True)
    (path / "evaluation.csv").write_text("".join(lines[: 1 + 4 + 3]))
    (path / "diagnostics.csv").write_text("episode,embedding_sep")
    (path / "embeddings.csv").unlink()
    run = load_run(path)
    assert not run.finished
    assert run.episodes.to_numpy().tolist() == [[1, 0, 0.5, -3]]
    assert run.evaluation["episode"].tolist() == [5] * 4
    assert run.diagnostics.empty and run.embeddings.empty


def drop_lines(count):
    return lambda text: "".join(text.splitlines(keepends=True)[:-count])


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("run.json", lambda text: text[:9], "run.json"),
        ("run.json", lambda text: "[]", "run.json"),
        ("config.yaml", lambda text: "", "no settings"),
        ("config.yaml", lambda text: "seed: 1", "'env.name' is missing"),
        ("config.yaml", lambda text: text + "x: !!python/object/apply:os.getcwd []", "constructor"),
        ("summary.json", lambda text: '{"forgetting": "much", "episodes": 20}', "much"),
        ("episodes.csv", drop_lines(1), "19 episodes, but summary.json has 20"),
        ("episodes.csv", lambda text: text[:-3], "cut short"),
        ("episodes.csv", lambda text: text.replace("error", "mistake"), "'error' is missing"),
        ("evaluation.csv", drop_lines(1), "rows are missing"),
        ("evaluation.csv", drop_lines(4), "rows are missing"),
        ("evaluation.csv", lambda text: text + "20,3,1,1\n", "same episode and task"),
        ("embeddings.csv", lambda text: text + "25,0\n", "non-finite"),
        ("tasks.csv", None, "No such file"),
    ],
)
def test_damage_is_named_and_spares_other_runs(tmp_path, name, damage, cause):
    good, bad = write_run(tmp_path / "good"), write_run(tmp_path / "bad", "srd")
    if damage:
        (bad / name).write_text(damage((bad / name).read_text()))
    else:
        (bad / name).unlink()
    runs, damaged = load_runs([tmp_path])
    assert [run.path for run in runs] == [good]
    assert damaged[bad].startswith(name) and cause in damaged[bad]


def test_no_seed_vanishes_unsaid(tmp_path):
    runs = [write_run(tmp_path / f"seed{seed}", seed=seed) for seed in range(3)]
    (runs[1] / "run.json").unlink()
    (runs[2] / "summary.json").unlink()
    for link in (runs[2] / "summary.json", tmp_path / "seed3"):
        link.symlink_to(tmp_path / "gone")
    assert {path.name: cause for path, cause in load_runs([tmp_path])[1].items()} == {
        "seed1": "run.json: No such file or directory",
        "seed2": "summary.json: No such file or directory",
        "seed3": "seed3: it is a link to nothing",
    }


def test_format_1s_retain_is_reported_as_scout():
    run = load_run(Path(__file__).parents[1] / "fixtures" / "format-1-kinds" / "retain")
    assert run.settings["agent.name"] == "scout"
