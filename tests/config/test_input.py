from pathlib import Path

import pytest
import torch
import yaml

from tests.helpers import AGENTS, TINY, tiny_trainer
from trl_crl.api import train
from trl_crl.config import builders, problem
from trl_crl.config.overrides import compose
from trl_crl.config.schema import described_keys
from trl_crl.config.validation import parse
from trl_crl.errors import ConfigError


def config(*overrides):
    return parse(compose(*map(str, overrides)))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sed=1", r"Unknown key sed\. Did you mean seed\?\nThe top level accepts: agent, "),
        ("train.batch=3", r"Unknown key train\.batch\..*\ntrain accepts: batch_size, cooldown"),
        ("env.backend=torch", r"Unknown key env\.backend\..*\nenv accepts: .*disc_radius"),
        ("agent=ppo", "agent=ppo does not exist. agent accepts: 3rl, aided_3rl"),
        ("replay.beta=1.5", r"replay\.beta=1\.5: .*\n.*0 to 1"),
        ("sac.lr=nan", r"sac\.lr=nan: .*finite"),
        ("train.batch_size=2.5", r"train\.batch_size=2\.5: .*integer"),
        ("train.batch_size=15", r"train\.batch_size=15 must be a multiple of train\.steps_per_sample=2"),
        ("network.hidden=[16,0]", r"network\.hidden=0: .*greater than or equal to 1"),
        ("network.hidden=[16", r"Cannot read .*network\.hidden"),
        (
            "agent.encoder.context=7",
            r"agent\.encoder\.context=7 is past the horizon: it accepts 1 to env\.horizon=6",
        ),
        ("env=reacher env.goal_radius=0.5", r"env\.goal_radius must be within reach, 0\.018 to 0\.21"),
        ("env=reacher env.backend=jax", r"env\.backend=jax: .*'mujoco' or 'torch'"),
        ("env._target_=nowhere.Env", r"env\._target_ must name an importable class"),
        ("schedule.tasks=0", r"schedule\.tasks must be at least 1"),
        ("schedule.tasks=1e9", r"schedule\.tasks must be at most 10000"),
        ("exploration=openings exploration.share=2", r"exploration\.share must be between 0 and 1"),
        ("agent.encoders.dynamics.feeds=[actor]", r"agent\.encoders\.dynamics\.trained_by must be some of"),
        ("scaling.observation=[1,2,3]", r"scaling\.observation must be auto, one number, or 2"),
        ("device=cuda:64", "device=cuda:64 is not on this machine, which has: cpu"),
        ("precision=fp8", "precision=fp8: .*'auto', 'fp32' or 'bf16'"),
        ("replay.capacity=10", r"replay\.capacity=10 counts transitions, and must be at least .* 24"),
        ("schedule.episodes_per_task=1e12", r"replay\.capacity .* is too large: this run needs over .* GB"),
        ("network.hidden=[1e6,1e6]", r"network\.hidden is too large"),
        ("train.batch_size=1e12", r"train\.batch_size is too large"),
        ("train.num_envs=1e12", r"train\.num_envs .*is too large"),
        ("missing.yaml", "Cannot read settings from missing.yaml: No such file"),
    ],
)
def test_bad_input_stops_before_anything_is_written(overrides, message, tmp_path):
    with pytest.raises(ConfigError, match=message) as caught:
        train(*TINY, *overrides.split(), f"run_dir={tmp_path}")
    assert len(str(caught.value).splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_ordinary_spellings():
    typed = config(
        "agent=3RL",
        "env=Reacher",
        "replay.capacity=1e6",
        "schedule.tasks=1e1",
        "precision=FP32",
        "replay.beta=1",
    )
    assert typed == config(
        "agent=3rl",
        "env=reacher",
        "replay.capacity=1000000",
        "schedule.tasks=10",
        "precision=fp32",
        "replay.beta=1.0",
    )
    assert config("run_dir=my runs/β (2)").path == Path("my runs/β (2)")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_settings_file_as_windows_saves_it(encoding, newline, tmp_path):
    text = "agent: SRD  # β below\nseed: 4\nreplay:\n  beta: 0.5\n  capacity: 1e5\n"
    text += "network:\n  hidden: [32, 32]\nruns_root: C:\\runs\n"
    (tmp_path / "mine.yaml").write_text(text, encoding, newline=newline)
    loaded = config(tmp_path / "mine.yaml", "seed=5")
    assert loaded.runs_root == "C:\\runs"
    assert loaded == config(
        "agent=srd",
        "seed=5",
        "replay.beta=0.5",
        "replay.capacity=100000",
        "network.hidden=[32,32]",
        "runs_root=C:\\runs",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: [1", "line 1"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("- a", "must hold keys"),
        ("", "must hold keys"),
    ],
)
def test_a_broken_settings_file(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        config(tmp_path / "mine.yaml")


@pytest.mark.parametrize("name", AGENTS)
def test_a_stored_config_gives_the_same_run(name, tmp_path):
    original = config(f"agent={name}", "env=reacher", "schedule=shuffled")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(original.plain()))
    assert config(tmp_path / "config.yaml") == original


def test_default_directories_differ_by_experiment_and_not_by_machine():
    changes = (
        "seed=0",
        "seed=1",
        "replay.beta=0.5",
        "sac.lr=0.1",
        "schedule.turns=-1",
        "agent=sac",
        "precision=bf16",
    )
    assert len({config(change).path for change in changes}) == len(changes)
    assert config("threads=2", "compile=false", "logger=wandb").path == config().path


def test_the_defaults_are_the_papers_sequences():
    point, reacher = config(), config("env=reacher")
    assert (point.env.name, point.agent.name, point.compile, point.threads) == ("point", "rd", True, 1)
    assert [problem.make_schedule(each).episodes for each in (point, reacher)] == [4000, 2000]
    assert (
        config("agent=usrd").replay.beta == 0
        and config("agent=usrd").agent.encoders == config("agent=srd").agent.encoders
    )


@pytest.mark.parametrize("env", ["point", "reacher"])
def test_all_agents_but_scout_and_retain_share_their_sac_and_exploration_settings(env):
    shared = {"sac", "network", "train", "scaling", "exploration"}
    names = set(AGENTS) - {"scout", "retain"}
    first, *others = (config(f"env={env}", f"agent={name}").model_dump(include=shared) for name in names)
    assert all(other == first for other in others)


@pytest.mark.parametrize(
    ("units", "settings", "chosen"),
    [
        ("avx512_bf16", "network.hidden=[64]", "bf16"),
        ("avx512_bf16", "network.hidden=[64,48]", "fp32"),
        ("avx512_bf16", "threads=2", "fp32"),
        ("avx512_bf16", "compile=false", "fp32"),
        ("avx512_bf16 amx_bf16", "network.hidden=[64]", "fp32"),
        ("avx512_bf16 amx_bf16", "network.hidden=[256]", "bf16"),
        ("avx2", "network.hidden=[256]", "fp32"),
    ],
)
def test_auto_precision_follows_the_hardware(units, settings, chosen, monkeypatch):
    monkeypatch.setattr("trl_crl.hardware.cpu_capabilities", lambda: dict.fromkeys(units.split(), True))
    assert builders.precision(config(settings)) == chosen


def test_reacher_uses_mujoco_unless_it_must_stay_on_a_gpu():
    assert [config("env=reacher", f"device={kind}").env.backend for kind in ("cpu", "cuda:1")] == [
        "mujoco",
        "torch",
    ]


def test_replay_sizes_count_transitions():
    trainer = tiny_trainer("replay.capacity=25", "replay.recent=13", "replay.beta=1")
    drawn = trainer.learner.sample(20)["sac", "index"].unique()
    assert (len(trainer.learner.buffer), len(drawn)) == (5, 3)  # Episodes of 6 steps.
    assert all(
        "transitions" in described_keys()[key]
        for key in ("replay.capacity", "replay.recent", "train.batch_size")
    )


def test_every_key_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    assert [
        key for key in described_keys() if f"`{key}`" not in page and not key.endswith(("name", "_target_"))
    ] == []


def test_training_leaves_the_process_as_it_was(tmp_path):
    before = torch.get_rng_state()
    train(*TINY, "threads=2", f"run_dir={tmp_path}")
    assert torch.get_num_threads() == 1 and torch.equal(torch.get_rng_state(), before)
