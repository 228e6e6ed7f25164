"""Trials of several episodes, tasks drawn at random or held out, and the benchmarks that need them."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from torchrl.envs import check_env_specs

from tests.envs import outside
from tests.envs.test_external import SETTINGS, SLIDER
from tests.helpers import TINY, results, tiny_config
from tests.runs import test_resume
from trl_crl.agents import Policy
from trl_crl.api import load_run, train
from trl_crl.config import problem
from trl_crl.envs import External, SemiCircle, Trials, Wind
from trl_crl.errors import ConfigError
from trl_crl.evaluation import evaluate
from trl_crl.report import write_report

DRAWN = "env=semicircle", "schedule.held_out=2", "evaluation.episodes=1", "train.warmup_steps=0"


def steering(place):
    return lambda step: step.set("action", 12 * (place - step["observation"][:, :2]))


@pytest.mark.parametrize("kind", [SemiCircle, Wind])
def test_navigation_follows_its_definition(kind):
    task = [2.0] if kind is SemiCircle else [0.01, -0.02]
    place, near, wind = ((math.cos(2), math.sin(2)), 0.2, 0) if kind is SemiCircle else ((0, 1), 0.03, task)
    env = kind(40, dtype=torch.float64)
    check_env_specs(env)
    played = evaluate(env, steering(torch.tensor(place)), torch.tensor([task], dtype=torch.float64))
    starts = played.observations[:, 0].numpy()
    for start, rewards in zip(starts, played.rollout["next", "reward"], strict=True):
        position, expected = start, []
        for _ in range(60 if kind is SemiCircle else 75):
            position = position + np.clip(1.2 * (place - position), -0.1, 0.1) + wind
            expected.append(float(math.dist(position, place) <= near))
        assert rewards.flatten().tolist() == expected and sum(expected) > 0
    box = [[-1.5, -0.5], [1.5, 1.5]] if kind is SemiCircle else np.zeros((2, 2))
    np.testing.assert_allclose([starts.min(0), starts.max(0)], box, atol=0.4)


def test_a_trial_is_its_episodes_in_a_row_however_early_they_end():
    env = Trials(External(6, horizon=4, **SLIDER), 3)
    check_env_specs(env)
    played = evaluate(env, lambda step: step.set("action", torch.full((6, 2), 0.5)), torch.tensor([[0.25]]))
    assert len(played.lengths.unique()) > 1
    for trial, length in zip(played.rollout, played.lengths.tolist(), strict=True):
        over = steps = 0
        for number, step in enumerate(trial[:length], 1):
            place, steps = float(step["observation"][0]) + 0.4, steps + 1
            assert step["observation"][-1] == over
            assert float(step["next", "reward"]) == pytest.approx(-abs(place - 0.25), abs=1e-5)
            if place > 1 or steps == 4:
                over, steps = over + 1, 0
            assert bool(step["next", "done"]) == (over == 3) == (number == length)
            assert bool(step["next", "terminated"]) == (over == 3 and place > 1)


def test_predict_plays_a_trial_as_an_evaluation_does(tmp_path):
    train(
        *SETTINGS,
        "agent=3rl",
        "env.episodes_per_trial=2",
        "agent.encoder.context=null",
        f"run_dir={tmp_path}",
    )
    run = load_run(tmp_path, allow=["tests"])
    played = evaluate(run.make_env(), Policy(run.agent), torch.tensor([[0.5]])).rollout[0]
    for step in played[: int(played.get("mask", torch.ones(12)).sum())]:
        place, over = step["observation"][[0, -1]].tolist()
        if first := step["step_count"] == 0:
            before = 0
        seen = {"place": [place], "side": int(place > 0)}
        action = run.predict(seen, None if first else float(step["last_reward"]), restarted=over > before)
        assert action[0, 0] == pytest.approx(0.2 + 0.4 * float(step["action"][0]), abs=1e-5)
        before = over
    assert before == 1
    with pytest.raises(ValueError, match="episodes_per_trial=2"):
        run.predict(seen, 0.0, restarted=True)


def test_drawn_tasks_fill_their_box_and_follow_the_seed():
    def tasks(*settings):
        config = tiny_config("env=wind", "schedule.tasks=200", "schedule.between=[[0,5],[1,7]]", *settings)
        return problem.make_schedule(config).goals, torch.stack(problem.held_out_goals(config))

    trained, held_out = tasks()
    np.testing.assert_allclose(
        trained.quantile(torch.tensor([0, 0.5, 1.0]).double(), 0), [[0, 5], [0.5, 6], [1, 7]], atol=0.15
    )
    assert len(torch.cat([trained, held_out, *tasks("seed=1")]).unique(dim=0)) == 440
    assert tasks("schedule.tasks=3")[1].equal(held_out)


def test_held_out_tasks_are_scored_and_change_nothing_else(tmp_path):
    outside.told.clear()
    named = *SETTINGS, "env.set_task=tests.envs.outside.note_task", "schedule.tasks=[a,b]"
    train(*named, "schedule.held_out=[c]", f"run_dir={tmp_path / 'named'}")
    assert set(outside.told) == {"a", "b", "c"}

    train(*SETTINGS, f"run_dir={tmp_path / 'without'}")
    summary = train(*SETTINGS, "schedule.held_out=['0.25',40]", f"run_dir={tmp_path / 'with'}").summary
    plain, scored = (results(tmp_path / name) | {"summary.json": None} for name in ("without", "with"))
    assert plain == scored
    near, far = pd.read_csv(tmp_path / "with" / "held_out.csv").tail(2).to_dict("records")
    assert (near["goal_0"], far["goal_0"]) == (0.25, 40)
    assert far["return"] == pytest.approx(-40 * far["length"], rel=0.05)
    assert summary["held_out_return"] == pytest.approx((near["return"] + far["return"]) / 2)
    assert "Held-out tasks" in write_report([tmp_path / "with"], tmp_path / "report").read_text()


def test_a_run_of_trials_that_cools_down_resumes_exactly(tmp_path):
    settings = *DRAWN, "train.cooldown=0.9"
    test_resume.train(tmp_path / "alone", *settings)
    test_resume.crash(tmp_path / "resumed", 12, *settings)
    test_resume.train(tmp_path / "resumed", *settings)
    for read in (results, lambda run: (run / "held_out.csv").read_text()):
        assert read(tmp_path / "resumed") == read(tmp_path / "alone")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["schedule.held_out=3"], "needs schedule.between"),
        (["schedule.held_out=[[10,0]]"], "is also one of schedule.tasks"),
        (["schedule.held_out=[[1,2,3]]"], "schedule.held_out: goal"),
        (["env=wind", "schedule.between=[[1,1],[0,2]]"], "schedule.between must be the lowest"),
        (["env=wind", "schedule.held_out=1e5"], "0 to 10000 tasks"),
        ([*DRAWN, "agent.encoder.context=13"], "env.episodes_per_trial=12"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        train(*TINY, *settings)
