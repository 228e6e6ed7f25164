"""Runs that version 0.1.0 stored, in format 1: one of each kind."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from trl_crl.api import evaluate_run, load_run, train
from trl_crl.report import write_report
from trl_crl.runs.directory import RunDirectory
from trl_crl.runs.format import FORMAT

KINDS = Path(__file__).parents[1] / "fixtures" / "format-1-kinds"
FINISHED = sorted(path.name for path in KINDS.iterdir() if path.name != "unfinished")
# These go on otherwise than they did: replay weighs short episodes rightly, distillation compares like with
# like, and a full replay fills its slots in another order.
MENDED = ("outside", "mitigations", "reservoir", "sac")


def copied(kind, folder):
    return RunDirectory(shutil.copytree(KINDS / kind, folder / kind))


def resume(run):
    return train(str(run.path / "config.yaml"), f"run_dir={run.path}").summary


@pytest.mark.parametrize("kind", FINISHED)
def test_it_loads_and_scores_the_same(kind, tmp_path):
    run = copied(kind, tmp_path)
    rows, _ = evaluate_run(load_run(run.path, allow=["tests.envs.outside"]))
    stored = run.table("evaluation")["return"][-3:]
    np.testing.assert_allclose([row["return"] for row in rows], stored, rtol=1e-5)


@pytest.mark.parametrize("kind", FINISHED)
def test_it_resumes_from_its_earlier_checkpoint(kind, tmp_path):
    run, stored = copied(kind, tmp_path), RunDirectory(KINDS / kind)
    (run.path / "summary.json").unlink()
    max((run.path / "checkpoints").iterdir()).unlink()
    summary = resume(run)
    assert (run.manifest()["format"], run.manifest()["launches"][-1]["episode"]) == (FORMAT, 10)
    for table in ("episodes", "losses", "evaluation"):
        old, new = stored.table(table), run.table(table)
        # The last episodes were played before any update, so they are the same in every case.
        same = old["episode"] <= (12 if table == "episodes" or kind not in MENDED else 10)
        for column in old:
            np.testing.assert_allclose(new[column][same], old[column][same], rtol=1e-3, atol=1e-5)
    if kind in ("sac", "reservoir"):
        assert summary["env_steps"] is None, "their replay had dropped episodes"
    else:
        assert summary["env_steps"] == run.table("episodes")["length"].sum() <= 12 * 6
    assert load_run(run.path, allow=["tests.envs.outside"]).episode == 12
    assert "damaged" not in write_report([run.path], tmp_path / "report").read_text().split("</style>")[-1]


def test_an_unfinished_one_loads_and_ends_as_a_new_run_does(tmp_path):
    run = copied("unfinished", tmp_path)
    assert load_run(run.path).episode == 6
    fresh = train(str(run.path / "config.yaml"), f"run_dir={tmp_path / 'fresh'}").summary
    assert resume(run) == pytest.approx(fresh, rel=1e-3)
    assert run.table("episodes")["env_steps"].tolist() == list(range(6, 73, 6))


def test_they_report_together_as_they_are(tmp_path):
    write_report([KINDS], tmp_path)
    listed = (tmp_path / "runs.csv").read_text()
    assert len(listed.splitlines()) == 1 + len(FINISHED) + 1 and "damaged" not in listed
    assert json.loads((KINDS / "sac" / "run.json").read_text())["format"] == 1
