import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict.nn import TensorDictModule
from torchrl.envs import GymWrapper, SerialEnv, check_env_specs

from tests.envs import outside
from tests.helpers import AGENTS, TINY, results
from trl_crl.api import evaluate_run, load_run, train
from trl_crl.config import builders
from trl_crl.config.overrides import compose
from trl_crl.config.validation import validate
from trl_crl.envs import External
from trl_crl.errors import ConfigError
from trl_crl.report import write_report

SLIDER = {"make": outside.Slider, "set_task": outside.set_goal, "hide": ["goal"]}
KINDS = {
    "gymnasium": SLIDER,
    "id": {"id": "Pendulum-v1", "set_task": outside.set_gravity},
    "torchrl": {"make": outside.torchrl_pendulum, "set_task": outside.set_gravity},
    "torchrl that ends": SLIDER | {"make": lambda: GymWrapper(outside.Slider())},
    "native": {"make": outside.native_pendulum, "set_task": outside.ignore_task},
    "batched": {"make": outside.batched_pendulums, "set_task": outside.ignore_task},
    "batched that ends": {
        "make": lambda num_envs: SerialEnv(num_envs, lambda: GymWrapper(outside.Slider())),
        "set_task": outside.ignore_task,
    },
}
SETTINGS = (
    *(override for override in TINY if not override.startswith("schedule.tasks")),
    "env=external",
    "env.make=tests.envs.outside.Slider",
    "env.set_task=tests.envs.outside.set_goal",
    "env.hide=[goal]",
    "schedule.tasks=[-0.5,0,0.5]",
)


def constant(*values):
    return TensorDictModule(
        lambda seen: torch.tensor(values).expand(len(seen), -1), ["observation"], ["action"]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_specs_hold_and_a_seed_fixes_the_episodes(kind):
    env = External(3, horizon=8, **KINDS[kind])
    check_env_specs(env)
    policy, played = constant(*[0.5] * env.action_spec.shape[-1]), []
    for seed in (1, 1, 2):
        env.set_seed(seed)
        played.append(env.episodes(policy)["next", "observation"])
    assert played[0].equal(played[1]) and not played[0].equal(played[2])
    assert len(played[0][:, 0].unique(dim=0)) == 3
    assert env.rollout(20, policy, break_when_any_done=False)["next", "done"].sum(1).min() >= 2


@pytest.mark.parametrize("kind", ["id", "torchrl"])
def test_each_copy_follows_the_plain_env_under_its_own_task(kind):
    env = External(2, horizon=1000, **KINDS[kind])
    env.set_task([[2.0], [15.0]])
    steps = 1000 if kind == "id" else 200  # A made env keeps its own time limit.
    episodes = env.episodes(constant(0.25))
    assert (
        episodes["next", "truncated"][:, steps - 1].all() and not episodes["next", "done"][:, steps - 2].any()
    )
    for episode, gravity in zip(episodes, (2.0, 15.0), strict=True):
        plain = gymnasium.make("Pendulum-v1", g=gravity).unwrapped
        for step in episode[[0, 50, steps - 1]]:
            cosine, sine, speed = step["observation"].tolist()
            plain.state = np.array([np.arctan2(sine, cosine), speed])
            observation, reward, *_ = plain.step(np.float32([0.5]))
            np.testing.assert_allclose(step["next", "observation"], observation, atol=1e-4)
            assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-3)


@pytest.mark.parametrize("kind", ["gymnasium", "torchrl that ends", "batched that ends"])
def test_episodes_that_end_early_are_masked_and_earn_nothing_more(kind):
    env = External(6, horizon=12, **KINDS[kind])
    env.set_seed(0)
    episodes = env.episodes(constant(0.0, 0.0))
    column = 1 if kind.startswith("batched") else 0
    lengths = ((1 - episodes["observation"][:, 0, column]) / 0.2).floor().long() + 1
    assert episodes["mask"].sum(1).equal(lengths) and len(lengths.unique()) > 1
    assert episodes["next", "terminated"][..., 0].equal(torch.arange(12) >= lengths[:, None] - 1)
    assert (episodes["next", "reward"][..., 0] != 0).equal(episodes["mask"])
    env.set_seed(0)
    assert env.rollout(12, constant(0.0, 0.0)).shape == (6, lengths.min())


def test_actions_span_the_range_and_hidden_keys_stay_hidden():
    made = outside.Slider()
    env = External(horizon=1, **SLIDER | {"make": lambda: made})
    seen = []
    for goal in (-1.0, 1.0):
        env.set_task([goal])
        env.set_seed(0)
        seen.append(env.episodes(constant(-1.0, 1.0))["next", "observation"])
    np.testing.assert_allclose(made.actions[0], [[-0.2], [5]])
    assert seen[0].equal(seen[1]) and seen[0].shape == (1, 1, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"make": lambda: outside.Slider(action_space=spaces.MultiDiscrete([2, 3]))}, "one discrete choice"),
        (
            {"make": lambda: GymWrapper(outside.Slider(action_space=spaces.MultiDiscrete([2, 3])))},
            "one discrete choice",
        ),
        (
            {"make": lambda: outside.Slider(observation_space=spaces.Box(0, 255, (8, 8, 3), np.uint8))},
            "image",
        ),
        ({"make": lambda: outside.Slider(action_space=spaces.Box(0, np.inf, (1,)))}, "finite bounds"),
        ({"make": outside.Slider, "hide": ["gaol"]}, "gaol"),
        ({"make": lambda: outside.batched_pendulums(2)}, "num_envs"),
        ({"make": lambda: {}}, "not dict"),
        ({"id": "Pendulm-v1"}, "Pendulum"),
        ({"id": "Pendulum-v1", "options": {"gravity": 1}}, "gravity"),
        ({"id": "this:Env-v0"}, "must not name a module"),
        ({}, "just one"),
    ],
)
def test_what_cannot_be_trained_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        External(horizon=5, set_task=outside.set_goal, **options)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.set_task=tests.envs.outside.nothing", "env.set_task must name"),
        ("env.set_task=tests.envs.outside.ignore_task", "env.set_task failed"),
        ("schedule.tasks=3", "schedule.tasks must be a list"),
        ("schedule.tasks=[[1],[1,2]]", "same number of entries"),
    ],
)
def test_bad_settings_name_their_key(override, message):
    with pytest.raises(ConfigError, match=message):
        validate(compose(*SETTINGS, override))


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_trains_and_is_measured_in_returns(agent, tmp_path):
    summary = train(*SETTINGS, f"agent={agent}", f"run_dir={tmp_path}").summary
    assert summary["all_tasks_error"] is None and summary["worst_task_error"] is None
    assert summary["worst_task_return"] <= summary["all_tasks_return"] < 0
    assert "NaN" not in (tmp_path / "summary.json").read_text()


def test_a_stochastic_run_resumes_exactly_then_evaluates_and_reports(tmp_path):
    settings = (*SETTINGS, "agent=srd", "mitigation=[ewc,relabel]", "mitigation.ewc.period=5")
    whole = train(*settings, f"run_dir={tmp_path / 'whole'}")
    config = validate(compose(*settings, f"run_dir={tmp_path / 'cut'}"))
    trainer = builders.make_trainer(config)
    with trainer.run.claim(config.plain()):
        trainer.run.record_launch(0, {"precision": "fp32", "hardware": "any"})
        trainer.assessor.record_tasks()
        for _ in range(3):
            trainer.advance()
        trainer.save()
    assert results(train(*settings, f"run_dir={config.path}").run_dir) == results(whole.run_dir)

    rows, _ = evaluate_run(load_run(whole.run_dir, allow=["tests.envs.outside"]))
    stored = json.loads((whole.run_dir / "summary.json").read_text())["all_tasks_return"]
    assert np.mean([row["return"] for row in rows]) == pytest.approx(stored, rel=1e-5)
    folder = write_report([whole.run_dir], tmp_path / "report").parent / "external"
    assert (folder / "training-return.png").exists() and not (folder / "training-error.png").exists()
    assert "goal's radius" not in (folder.parent / "index.html").read_text()


def test_an_env_that_ignores_what_the_run_supplies_is_refused():
    settings = ("env=custom", "env._target_=tests.envs.outside.unrevealing", "env.horizon=20")
    validate(compose(*settings, "schedule.tasks=[[1,0]]"))
    with pytest.raises(ConfigError, match="reveal_task"):
        validate(compose(*settings, "schedule.tasks=[[1,0]]", "agent=oracle"))
