import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from tensordict.nn import TensorDictModuleBase

from tests.helpers import TINY
from trl_crl.api import evaluate_run, load_policy, load_run, train
from trl_crl.envs import PointReacher
from trl_crl.errors import ConfigError, RunError
from trl_crl.report import write_report
from trl_crl.runs.directory import RunDirectory

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"


class OwnEnv(PointReacher):
    pass


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def final_scores(run_dir):
    table = RunDirectory(run_dir).table("evaluation")
    return np.stack([table["error"], table["return"]], 1)[table["episode"] == table["episode"].max()]


def scores(run_dir, **options):
    rows, _ = evaluate_run(load_run(run_dir, **options))
    return [[row["error"], row["return"]] for row in rows]


def test_a_run_stored_in_format_1_scores_as_it_did_and_reports(stored, tmp_path):
    np.testing.assert_allclose(scores(stored), final_scores(STORED), rtol=1e-4)
    page = write_report([stored], tmp_path / "report").read_text()
    assert "srd" in page and "damaged" not in page.lower().split("</style>")[-1]


def test_a_run_stored_in_format_1_resumes(stored):
    (stored / "summary.json").unlink()
    max((stored / "checkpoints").iterdir()).unlink()
    train(str(stored / "config.yaml"), f"run_dir={stored}")
    assert RunDirectory(stored).manifest()["launches"][-1]["episode"] == 16
    np.testing.assert_allclose(final_scores(stored), final_scores(STORED), rtol=1e-3)


@pytest.mark.parametrize("overrides", [("agent=oracle", "env=reacher"), ("agent=3rl",)])
def test_a_loaded_policy_is_the_trained_one(overrides, tmp_path):
    train(*TINY, *overrides, f"run_dir={tmp_path}")
    assert isinstance(load_policy(tmp_path), TensorDictModuleBase)
    np.testing.assert_allclose(scores(tmp_path), final_scores(tmp_path), rtol=1e-5)


def test_new_goals_and_the_animation(stored):
    run = load_run(stored)
    rows, out = evaluate_run(run, [[0, 5], [-10, 0]])
    assert [(row["goal_0"], row["goal_1"]) for row in rows] == [(0, 5), (-10, 0)]
    assert Image.open(out / "animation.gif").n_frames == run.config.env.horizon + 1
    assert len((out / "scores.csv").read_text().splitlines()) == 3
    with pytest.raises(ConfigError, match=r"goal \[11.0, 0.0\] is out of reach"):
        evaluate_run(run, [[11, 0]])


@pytest.mark.parametrize("target", ["os.mkdir", "trl_crl.replay.buffer.shutil.rmtree", "trl_crl.api.train"])
def test_a_stored_config_cannot_name_other_code(target, stored):
    config = yaml.safe_load((stored / "config.yaml").read_text())
    config["schedule"]["_target_"] = target
    (stored / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(ConfigError, match=f"schedule._target_ is {target}, which is not a part of trl_crl"):
        load_policy(stored)


def test_a_users_own_env_loads_once_allowed(tmp_path):
    train(*TINY, f"env._target_={__name__}.OwnEnv", f"run_dir={tmp_path}")
    with pytest.raises(ConfigError, match="--allow"):
        load_run(tmp_path)
    assert isinstance(load_run(tmp_path, allow=[__name__]).make_env(), OwnEnv)


def test_stored_pickles_and_yaml_tags_run_no_code(stored, tmp_path):
    for path in (stored / "checkpoints").iterdir():
        torch.save(Trap(tmp_path / "ran"), path)
    with pytest.raises(RunError, match="No checkpoint"):
        load_policy(stored)
    (stored / "config.yaml").write_text(f"!!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']")
    with pytest.raises(RunError, match=r"config\.yaml is damaged"):
        load_policy(stored)
    assert not (tmp_path / "ran").exists()
