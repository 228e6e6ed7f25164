import re
from pathlib import Path

import pytest

from tests.helpers import TINY, run_command

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "result"), [("architecture.md", "terms"), ("runs.md", "episodes")])
def test_the_python_examples_run(page, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names[result].isfinite().all()


@pytest.mark.slow
def test_the_example_agent_trains(tmp_path):
    (tmp_path / "conf" / "agent").mkdir(parents=True)
    (tmp_path / "conf" / "agent" / "mine.yaml").write_text(blocks("architecture.md", "yaml")[0])
    run_command("train", "--config-dir", "conf", "agent=mine", *TINY, cwd=tmp_path, check=True)
    (losses,) = tmp_path.glob("runs/point-mine-*/seed0/losses.csv")
    assert "loss_reward" in losses.read_text() and "loss_transition" not in losses.read_text()
