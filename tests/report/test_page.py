"""The whole report, through its function and its command."""

import logging
import re
import subprocess
import sys

import matplotlib
import pandas as pd
import pytest

from tests.report.synthetic import write_run
from trl_crl.report import write_report
from trl_crl.report.__main__ import main

AWKWARD_NAME = r"=<script>$\oops$/../{{7*7}}"


def test_report_of_one_run_with_awkward_names(tmp_path, caplog):
    run = write_run(tmp_path / "run", AWKWARD_NAME, env="../<i>", summary={"forgetting": -0.4321})
    out = tmp_path / "out"
    before = matplotlib.rcParams.copy()
    with caplog.at_level(logging.INFO):
        page = write_report([run], out)
    assert matplotlib.rcParams.copy() == before
    assert not [record for record in caplog.records if record.name.startswith(("fontTools", "trl_crl"))]

    html = page.read_text()
    assert page == out / "index.html"
    assert "<script" not in html and "<i>" not in html
    assert r"=&lt;script&gt;$\oops$/../{{7*7}}" in html
    assert "−0.432" in html
    assert html.count('src="data:image/png') == html.count("src=") == 8
    assert all((out / link).is_file() for link in re.findall(r'href="([^#"]+)"', html))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]
    assert len(list(out.glob("i/*.png"))) == len(list(out.glob("i/*.pdf"))) == 8
    seeds = pd.read_csv(out / "i/seeds.csv")
    assert seeds[["group", "forgetting"]].to_numpy().tolist() == [[f"'{AWKWARD_NAME}", -0.4321]]


def test_command_warns_on_the_page_and_the_terminal_and_stays_light(tmp_path):
    write_run(tmp_path / "runs/a", code="aaa")
    write_run(tmp_path / "runs/b", seed=1, code="bbb")
    (write_run(tmp_path / "runs/c", seed=2) / "config.yaml").unlink()
    for file in write_run(tmp_path / "runs/d", env="reacher", finished=False).glob("*.csv"):
        file.unlink()
    command = [sys.executable, "-X", "importtime", "-m", "trl_crl.report", "runs"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout == "reports/index.html\n"
    html = (tmp_path / "reports/index.html").read_text()
    for warning in ("different code", "runs/c is damaged", "seed 0 is unfinished"):
        assert warning in html and warning in result.stderr
    assert "Nothing to draw yet" in html
    statuses = pd.read_csv(tmp_path / "reports/runs.csv")["status"].str.split(":").str[0]
    assert statuses.tolist() == ["damaged", "finished", "finished", "unfinished"]
    imported = set(re.findall(r"\| +([\w.]+)$", result.stderr, re.MULTILINE))
    assert "pandas" in imported
    assert not imported & {"torch", "hydra", "scipy.stats", "matplotlib.pyplot"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "missing does not exist"),
        (["run/run.json"], "run/run.json is not a folder"),
        (["run", "empty"], "no runs in empty"),
        (["run", "newer"], "newer has run format 99"),
        (["broken"], "no readable runs; broken is damaged: run.json"),
        (["run", "--out", "run/run.json/out"], "cannot write the report to run/run.json/out"),
    ],
)
def test_bad_input_gives_one_line_that_names_the_cause(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run")
    for folder in ("empty", "newer", "broken"):
        (tmp_path / folder).mkdir()
    (tmp_path / "newer/run.json").write_text('{"format": 99}')
    (tmp_path / "broken/run.json").write_text("{")
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert str(stop.value.code).startswith(f"error: {cause}")
    assert "\n" not in str(stop.value.code)
