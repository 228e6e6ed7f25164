"""`predict` in a plain loop plays just what the product's own evaluation does."""

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import GymEnv

from tests.envs import outside
from tests.envs.test_external import SETTINGS
from trl_crl.agents import Policy
from trl_crl.api import load_run, train
from trl_crl.evaluation import evaluate

CARTPOLE = "env.make=examples.cartpole.positions_only", "env.set_task=examples.cartpole.set_length"


def trained(folder, *settings):
    train(*SETTINGS, *settings, f"run_dir={folder}")
    return load_run(folder, allow=["tests", "examples"])


@pytest.mark.parametrize(
    "settings",
    [
        ["agent=sac"],
        ["agent=oracle"],
        ["agent=scout"],
        ["agent=retain"],
        ["agent=3rl", *CARTPOLE, "env.hide=[]", "schedule.tasks=[0.5,1]"],
    ],
)
def test_a_gymnasium_loop_earns_the_rewards_of_an_evaluation(settings, tmp_path):
    run = trained(tmp_path, *settings)
    for seed in range(2):  # The second shows that a reset clears the memory.
        batch = run.make_env()
        played = evaluate(batch, Policy(run.agent), torch.tensor([[0.5]]), seed=seed)
        env = batch.adapters[0].env
        (observation, _), reward, seen = env.reset(seed=env.np_random_seed), None, []
        for _ in range(int(played.lengths)):
            action = run.predict(observation, reward, task=0.5)
            assert env.action_space.contains(action)
            observation, reward, *_ = env.step(action)
            seen.append([reward, *gymnasium.spaces.flatten(env.observation_space, observation)[-1:]])
        expected = torch.cat([played.rollout["next", "reward"], played.observations[:, 1:, -1:]], -1)
        np.testing.assert_allclose(seen, expected[0, : len(seen)], atol=1e-5)


def test_a_torchrl_env_gets_its_own_kind_of_action(tmp_path):
    pendulum = "env.make=tests.envs.outside.torchrl_pendulum", "env.set_task=tests.envs.outside.set_gravity"
    run, env = trained(tmp_path, *pendulum, "env.hide=[]"), GymEnv("Pendulum-v1")
    step = env.reset()
    ours = Policy(run.agent)(run.make_env().reset().set("observation", step["observation"][None]))["action"]
    torch.testing.assert_close(run.predict(step, None), 2 * ours[0])


def test_what_would_silently_play_worse_is_refused(tmp_path):
    run, (observation, _) = trained(tmp_path, "agent=rd"), outside.Slider().reset()
    with pytest.raises(TypeError, match="has a memory"):
        run.predict(observation)
    with pytest.raises(ValueError, match="first reward must be None"):
        run.predict(observation, 0.0)
    with pytest.raises(ValueError, match="does not fit its observation_space"):
        run.predict((observation, {}), None)
    with pytest.raises(ValueError, match="observation is NaN"):
        run.predict(observation | {"place": np.float32([np.nan])}, None)
