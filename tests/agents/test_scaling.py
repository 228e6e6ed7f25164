"""Units that the agent fits for itself."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from tests.envs.test_external import SETTINGS
from trl_crl.agents import Normaliser, RewardNormaliser
from trl_crl.agents.scaling import LIMIT, SETTLING_STEPS
from trl_crl.api import evaluate_run, load_run, train
from trl_crl.config.overrides import compose
from trl_crl.errors import ConfigError


def test_it_standardises_then_stays_and_gives_way_only_to_an_extreme():
    torch.manual_seed(0)
    values = torch.randn(SETTLING_STEPS, 3) * torch.tensor([500, 0.002, 0]) + torch.tensor([-7000, 0.1, 3.3])
    normaliser = Normaliser(3)
    for part in values.split(300):
        normaliser.observe(part)
    expected = (values.numpy() - values.double().numpy().mean(0))[:, :2] / values.double().numpy().std(0)[:2]
    scaled = normaliser(values)
    np.testing.assert_allclose(scaled[:, :2], expected, atol=1e-4)
    assert not scaled[:, 2].any()

    normaliser.observe(later := values + torch.tensor([1500, 0, 0]))  # Another task.
    assert normaliser(values).equal(scaled) and normaliser(later)[:, 0].mean() > 2.8
    normaliser.observe(extreme := torch.tensor([[-7000, 9.0, 3.4]]))
    assert_close(normaliser(extreme)[0, 1:], torch.tensor([LIMIT, LIMIT]))
    assert normaliser(values)[:, 0].equal(scaled[:, 0])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("spread", [0, 1])
def test_every_return_changes_by_one_shift_and_one_factor_so_the_best_policy_stays(seed, spread):
    rng, gamma = np.random.default_rng(seed), 0.9
    # An episode of 300 steps stands for one that never ends.
    episodes = [torch.tensor(rng.normal(5, spread, (length, 1))).float() for length in (1, 4, 9, 30, 300)]
    ends = [torch.arange(1, len(own) + 1).unsqueeze(-1) == len(own) % 300 for own in episodes]
    normaliser = RewardNormaliser(gamma)
    normaliser.observe(torch.cat(episodes), torch.cat(ends))

    def worth(rewards):
        return np.polyval(rewards.double().numpy()[::-1, 0], gamma)

    before = [worth(own) for own in episodes]
    after = [
        worth(normaliser.for_critics(normaliser(own), end)) for own, end in zip(episodes, ends, strict=True)
    ]
    line = np.polyfit(before, after, 1)
    assert line[0] > 0
    np.testing.assert_allclose(np.polyval(line, before), after, atol=1e-3)


@pytest.mark.parametrize("agent", ["sac", "scout", "retain"])
def test_training_does_not_depend_on_the_units_and_evaluation_changes_no_statistic(agent, tmp_path):
    pendulum = "env.make=tests.envs.outside.in_other_units", "env.set_task=tests.envs.outside.set_gravity"
    settings = *SETTINGS, *pendulum, "env.hide=[]", "schedule.tasks=[4,12]", f"agent={agent}"
    returns = []
    for size, offset in ((1, 0), (500, -3000), (0.002, 0.01)):
        folder = tmp_path / str(size)
        train(*settings, f"+env.options={{size:{size},offset:{offset}}}", f"run_dir={folder}")
        returns.append((pd.read_csv(folder / "evaluation.csv")["return"] - 6 * offset) / size)
    np.testing.assert_allclose(returns[1:], [returns[0]] * 2, rtol=2e-3)

    run = load_run(folder, allow=["tests"])
    before = {name: value.clone() for name, value in run.agent.weights().items()}
    rows, _ = evaluate_run(run)
    assert [row["return"] for row in rows] == pytest.approx(
        pd.read_csv(folder / "evaluation.csv")["return"][-2:]
    )
    assert_close(run.agent.weights(), before, atol=0, rtol=0)


def test_a_gymnasium_env_needs_only_its_tasks():
    given = "env=external", "env.set_task=tests.envs.outside.set_gravity", "schedule.tasks=[4,12]"
    settings = compose(*given, "env.id=Pendulum-v1")
    assert settings["env"]["horizon"] == 200 and settings["sac"]["gamma"] == 0.975
    assert settings["schedule"]["steps_per_task"] == 20_000
    assert (
        compose(*given, "env.id=Hopper-v5", "schedule.episodes_per_task=9")["schedule"]["steps_per_task"]
        is None
    )
    with pytest.raises(ConfigError, match=r"env\.horizon is missing"):
        compose(*given, "env.make=tests.envs.outside.Slider")


@pytest.mark.parametrize(("warmup", "first"), [(0, 3), (30, 6), (1000, 9)])
def test_updates_wait_for_the_warm_up_or_a_tenth_of_the_run_and_then_catch_up(warmup, first, tmp_path):
    point = (
        setting for setting in SETTINGS if not setting.startswith(("env=", "env.make", "env.set", "env.hide"))
    )
    sizes = "schedule.tasks=3", "schedule.episodes_per_task=30", "train.num_envs=3", "agent=sac"
    train(*point, *sizes, f"train.warmup_steps={warmup}", f"run_dir={tmp_path}")
    assert pd.read_csv(tmp_path / "losses.csv").loc[0, ["episode", "updates"]].tolist() == [first, first // 2]
