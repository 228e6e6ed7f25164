import re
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


@pytest.mark.parametrize("kinds", [("example", "api"), pytest.param(("table",), marks=pytest.mark.slow)])
def test_the_generated_blocks_are_current(kinds):
    stale = [page.name for page in PAGES if filled(page.read_text("utf-8"), kinds) != page.read_text("utf-8")]
    assert stale == [], "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
