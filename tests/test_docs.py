import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from docs.generate import PAGES, filled
from tests.helpers import TINY, run_command

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "result"), [("parts.md", "terms"), ("runs.md", "episodes")])
def test_the_python_examples_run(page, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names[result].isfinite().all()


@pytest.mark.slow
def test_the_gymnasium_example_runs():
    names = {}
    exec(blocks("own-envs.md", "python")[-1], names)
    assert names["frame"].shape == (400, 400, 3)


@pytest.mark.slow
def test_the_example_agent_trains(tmp_path):
    (tmp_path / "conf" / "agent").mkdir(parents=True)
    (tmp_path / "conf" / "agent" / "mine.yaml").write_text(blocks("own-methods.md", "yaml")[0])
    run_command("train", "--config-dir", "conf", "agent=mine", *TINY, cwd=tmp_path, check=True)
    (losses,) = tmp_path.glob("runs/point-mine-*/seed0/losses.csv")
    assert "loss_reward" in losses.read_text() and "loss_transition" not in losses.read_text()


@pytest.mark.parametrize("kinds", [("example",), pytest.param(("table",), marks=pytest.mark.slow)])
def test_the_generated_blocks_are_current(kinds):
    stale = [page.name for page in PAGES if filled(page.read_text("utf-8"), kinds) != page.read_text("utf-8")]
    assert stale == [], "run `make docs`"


def test_the_site_builds_with_no_broken_link_and_has_the_public_names(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=DOCS.parent, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    reference = (tmp_path / "docs" / "api.html").read_text("utf-8")
    modules = re.findall(r"^::: (\S+)", (DOCS / "api.md").read_text("utf-8"), re.MULTILINE)
    names = [f"{module}.{name}" for module in modules for name in import_module(module).__all__]
    assert names and [name for name in names if f'id="{name}"' not in reference] == []
