"""The outside code that a run records, and how a change in it is told."""

import hashlib
import importlib
import json
import sys
import types

import gymnasium
import pytest

from tests.helpers import TINY
from trl_crl.api import load_run, train
from trl_crl.errors import ConfigError
from trl_crl.report.groups import group_runs, notices
from trl_crl.report.runs import load_runs
from trl_crl.runs.imports import Imports

ENV = """
from trl_crl.envs import PointReacher

class Env(PointReacher):
    def _move(self, action, goal):
        from own_helper import SCALE
        observation, reward, *rest = super()._move(action, goal)
        return observation, reward * SCALE, *rest
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file on the import path. The names of these modules all start with own_."""

    def write(name, text):
        (path := tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path / "code")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    forget()


def forget():
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def install(write, name, version, text=""):
    write(f"{name}/__init__.py", text)
    write(f"{name}_dist-{version}.dist-info/RECORD", f"{name}/__init__.py,,\n")


def survey(target):
    return Imports({"env": {"name": "own_label.py", "_target_": target}}).survey()


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def test_a_changed_helper_is_told_everywhere_and_never_pooled(write, tmp_path, caplog):
    def run(seed):
        return train(*TINY, "agent=sac", "env._target_=own_env.Env", f"seed={seed}", f"runs_root={tmp_path}")

    write("own_env.py", ENV)
    write("own_helper.py", "SCALE = 1")
    first, _ = run(0).run_dir, run(1)
    (launch,) = json.loads((first / "run.json").read_text())["launches"]
    assert launch["imports"] == {"own_env": digest(ENV), "own_helper": digest("SCALE = 1")}
    write("own_helper.py", "SCALE = 100")
    run(0)
    assert "different code" not in caplog.text  # What is loaded has not changed.

    forget()
    with pytest.raises(ConfigError, match="--allow"):
        load_run(first)
    load_runs([first])
    assert "own_env" not in sys.modules
    resumed = first.with_name("seed1")
    (resumed / "summary.json").unlink()
    for action in (lambda: load_run(first, allow=["own_env"]), lambda: run(0), lambda: run(1)):
        caplog.clear()
        action()
        assert f"own_helper was {digest('SCALE = 1')}, and is {digest('SCALE = 100')}." in caplog.text
        assert "own_env was" not in caplog.text

    run(2), run(3)
    groups = group_runs(load_runs([first.parent])[0])["point"]
    assert sorted(list(group.scores()) for group in groups) == [[0], [1], [2, 3]]
    assert len({group.label for group in groups}) == 3
    (notice,) = notices("point", groups)
    assert "own_helper changed" in notice


def test_import_statements_are_followed_and_nothing_is_imported(write):
    files = {
        "own_pack/__init__.py": "",
        "own_pack/env.py": '''"""Do not\nimport own_unused\n"""
import os, own_a as a  # import own_unused
from . import (b,  # (and)
    c)
def late():
    if True: from .deep.d import thing
    text = "import own_unused"
    import own_absent, torch
''',
        "own_pack/b.py": "import importlib\nimportlib.import_module(f'own_tasks.{1}')",
        "own_pack/c.py": "register('Mine-v0', entry_point='own_entry:Env')",
        "own_pack/deep/d.py": "from ..env import late\nfrom own_sim.x import *",
        "own_tasks/one.py": "1",
        "own_a.py": "raise SystemExit",
        "own_entry.py": "2",
    }
    for name, text in (
        files | dict.fromkeys(["own_unused.py", "own_label.py", "own_pack/plot.py"], "")
    ).items():
        write(name, text)
    install(write, "own_sim", "1.2")
    wanted = {
        name[:-3].replace("/", ".").removesuffix(".__init__"): digest(text) for name, text in files.items()
    }
    assert survey("own_pack.env.Env") == wanted | {"own_sim": "own_sim_dist 1.2"}
    assert not [name for name in sys.modules if name.startswith("own_")]
    importlib.import_module("own_unused"), importlib.import_module("own_pack.env".partition(".")[0])
    assert survey("own_pack.env.Env") == wanted | {"own_sim": "own_sim_dist 1.2"}


def test_the_packages_behind_a_gymnasium_id(write, monkeypatch):
    install(write, "own_sim", "1.2", "import own_physics\ndef render():\n    import own_viewer")
    install(write, "own_physics", "3")
    install(write, "own_viewer", "4")
    monkeypatch.setitem(
        gymnasium.registry, "Own-v0", gymnasium.envs.registration.EnvSpec("Own-v0", "own_sim:Env")
    )
    assert survey("Own-v0") == {"own_sim": "own_sim_dist 1.2", "own_physics": "own_physics_dist 3"}
    assert survey("Pendulum-v1") == {"gymnasium": f"gymnasium {gymnasium.__version__}"}
    assert survey("trl_crl.envs.Reacher") == {}


def test_a_package_from_a_folder_is_known_by_its_contents_too(write):
    install(write, "own_sim", "1.2")
    write("own_sim_dist-1.2.dist-info/direct_url.json", "{}")
    before = survey("own_sim.Env")
    write("own_sim_dist-1.2.dist-info/RECORD", "own_sim/__init__.py,sha256=other,1\n")
    assert before != survey("own_sim.Env")
    write("own_editable.py", "1")
    write("own_editable-0.3.dist-info/METADATA", "Name: own_editable\nVersion: 0.3\n")
    assert survey("own_editable.Env") == {"own_editable": f"{digest('1')} (0.3)"}


@pytest.mark.parametrize(
    "text", ["SCALE = {}", "def f():\n    return {}", "class A:\n    scale = {}", "def f(scale={}): ..."]
)
def test_a_file_edited_since_its_import_is_not_what_ran(text, write):
    write("own_env.py", text.format(1))
    module = importlib.import_module("own_env")
    write("own_env.py", text.format(100))
    assert survey("own_env.Env")["own_env"] != digest(text.format(100))
    importlib.reload(module)
    assert survey("own_env.Env")["own_env"] == digest(text.format(100))


@pytest.mark.parametrize("edited", ["before", "after"])
def test_a_late_import_is_recorded_as_it_was_read(edited, write):
    write("own_env.py", "SCALE = 1")
    imports = Imports({"make": "own_env.Env"})
    imports.survey()
    write("own_env.py", "SCALE = 2" if edited == "before" else "SCALE = 1")
    scale = importlib.import_module("own_env").SCALE
    write("own_env.py", "SCALE = 2")
    assert imports.survey() == {"own_env": digest(f"SCALE = {scale}")}


def test_a_notebook_is_known_by_what_the_run_uses_of_it(write, monkeypatch):
    write("own_helper.py", "")
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))

    def after(cell):
        exec(cell, vars(notebook))
        return survey("__main__.Env")

    first = after(
        "import own_helper\nK = 1\ndef f(): return K, own_helper\nclass Env:\n  def step(self): f()"
    )
    assert list(first) == ["__main__.Env", "own_helper"]
    assert (
        first == after("other = 3\ndef plot(): ...") != after("K = 2") != after("def f(): return own_helper")
    )
    counting = after("n = 0\ndef f():\n  global n\n  n += 1")
    assert counting == after("f()")


def test_the_bytecode_cache_shows_any_edit_since_an_import(write, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for name in ("own_env", "own_kept"):
        write(f"{name}.py", "WEIGHTS = [1]")
        importlib.import_module(name)
    write("own_env.py", "WEIGHTS = [100]")
    assert survey("own_env.Env") != {"own_env": digest("WEIGHTS = [100]")}
    assert survey("own_kept.Env") == {"own_kept": digest("WEIGHTS = [1]")}
