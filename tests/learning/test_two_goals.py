"""Two opposite goals take turns. Only an agent that reads its own history can reach both."""

import pytest

from tests.helpers import RECURRENT
from trl_crl.api import train

TWO_GOALS = (
    "env.goal_radius=2",
    "env.disc_radius=2",
    "env.horizon=6",
    "schedule.tasks=30",
    "schedule.turns=15",
    "schedule.episodes_per_task=10",
    "agent.encoder.context=2",
    "agent.encoder.hidden=16",
    "network.hidden=[32,32]",
    "train.batch_size=128",
    "train.steps_per_sample=4",
    "train.updates_per_episode=5",
    "sac.lr=0.005",
    "sac.target_entropy=0",
    "agent.min_std=0.1",
    "agent.kl_weight=0.01",
    "agent.encoder.leak=0.1",
    "sac.gamma=0.7",
    "sac.tau=0.1",
    "replay.recent=2000",
    "evaluation.every=30",
    "compile=false",
    "report=false",
)


def solving_run(folder, *settings):
    """The first of three seeds to reach both goals. Runs this short fail now and then, and rounding, which
    differs between CPUs, decides when. No seed can do it without a memory.
    """
    errors = []
    for seed in range(3):
        result = train(*settings, f"seed={seed}", f"run_dir={folder / str(seed)}")
        errors.append(result.summary["worst_task_error"])
        if errors[-1] < 0.3:
            return result
    pytest.fail(f"The worst goal's errors were {errors}.")


@pytest.mark.parametrize(
    "name",  # These two have the wiring of srd and rd.
    [pytest.param(name, marks=[pytest.mark.slow] * (name in ("usrd", "hybrid"))) for name in RECURRENT],
)
def test_reaches_both_goals(name, tmp_path):
    # SAC's own losses give an encoder a weaker signal than a reward model does.
    rate = f"agent.encoder_lr={0.015 if name == '3rl' else 0.005}"
    assert solving_run(tmp_path, *TWO_GOALS, rate, f"agent={name}")


@pytest.mark.slow
def test_a_distilled_agent_still_follows_the_goal_on_mean_embeddings(tmp_path):
    moving = "schedule.tasks=2", "schedule.turns=1", "schedule.episodes_per_task=150", "evaluation.every=1"
    recent = "replay.recent=60", "replay.beta=0.8", "agent.kl_weight=1", "mitigation.distil_policy.period=50"
    settings = *TWO_GOALS, *moving, "agent=srd", "mitigation=distil_policy", *recent
    assert train(*settings, f"run_dir={tmp_path}").summary["current_error"] < 0.5


def test_sac_cannot(tmp_path):
    assert train(*TWO_GOALS, "agent=sac", f"run_dir={tmp_path}").summary["worst_task_error"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "encoder",
    ["encoder=linear", "encoder=transformer", "agent.encoder.sliding=true", "agent.encoder.context=null"],
)
def test_each_encoder_and_context_reaches_both_goals(encoder, tmp_path):
    assert solving_run(tmp_path, *TWO_GOALS, "agent=rd", "agent.encoder_lr=0.005", encoder)
