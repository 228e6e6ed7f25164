"""The benchmarks' peers must do the whole job, or beating them means nothing."""

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import ExplorationType

from benchmarks.peers import stock_torchrl, stock_torchrl_point, vector_envs
from benchmarks.peers.shape import Shape
from benchmarks.peers.stock_torchrl_learners import at, make_learner, make_step
from benchmarks.peers.stock_torchrl_point import Point, circle
from benchmarks.peers.stock_torchrl_replay import KEYS, Replay, random_episodes
from benchmarks.peers.stock_torchrl_training import rollout

SHAPE = Shape(
    observation=2, horizon=6, hidden=(16, 16), batch_size=20, steps_per_sample=4, context=3, gru_hidden=16
)
LIBRARIES = ["sb3", pytest.param("sbx", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("agent", "encoders"), [("sac", 0), ("3rl", 5), ("rd", 1), ("srd", 2)])
def test_an_update_changes_every_network_and_target(agent, encoders):
    learner = make_learner(agent, SHAPE)
    replay = stock_torchrl.filled_replay(10, SHAPE, recurrent=learner.recurrent)
    weights = dict(learner.named_parameters()) | dict(learner.named_buffers())
    before = {
        name: value.clone() for name, value in weights.items() if "weight" in name or "log_alpha" in name
    }

    make_step(learner, replay)()

    assert sum("weight_hh" in name for name in before) == encoders
    assert any("target_qvalue" in name for name in before)
    for name, old in before.items():
        twins = 2 if "qvalue" in name else 1
        assert (weights[name] != old).reshape(twins, -1).any(1).all(), name


def test_each_3rl_critic_reads_only_its_own_embedding():
    learner = make_learner("3rl", SHAPE)
    make_step(learner, stock_torchrl.filled_replay(10, SHAPE))()
    for parameters in (learner.sac.qvalue_network_params, learner.sac.target_qvalue_network_params):
        assert torch.equal(parameters["module", "own"], torch.eye(2))


@pytest.mark.parametrize("agent", ["3rl", "rd", "srd"])
def test_acting_uses_the_embeddings_that_training_does(agent):
    policy = make_learner(agent, SHAPE).policy
    episode = rollout(Point(circle(1), SHAPE.horizon), policy, ExplorationType.DETERMINISTIC)
    replay = Replay(1, SHAPE, recurrent=True)
    replay.extend(episode.select(*KEYS))

    batch, context = replay.sample()

    prefixes = torch.cat([encoder(context)[..., : SHAPE.embedding] for encoder in policy.encoders], -1)
    torch.testing.assert_close(at(prefixes, batch["step"]), episode["embedding"][0, batch["step"]])
    assert torch.equal(batch["action"], episode["action"][0, batch["step"]])


@pytest.mark.parametrize("recurrent", [False, True])
def test_replay_favours_the_last_500_transitions(recurrent):
    episodes = random_episodes(200, Shape())
    episodes["next", "reward"] = (torch.arange(200) >= 190).float().view(-1, 1, 1).expand(200, 50, 1)
    replay = Replay(200, Shape(), recurrent=recurrent)
    replay.extend(episodes)
    assert 0.8 <= replay.sample()[0]["next", "reward"].mean() < 0.95


@pytest.mark.parametrize("agent", ["sac", "rd"])
def test_a_run_makes_the_updates_asked_for(agent):
    result = stock_torchrl.run(agent, SHAPE, tasks=2, episodes_per_task=2, updates_per_episode=2, num_envs=2)
    assert result["updates"] == 8


@pytest.mark.parametrize(
    "agent", ["sac", *(pytest.param(agent, marks=pytest.mark.slow) for agent in ("3rl", "rd", "srd"))]
)
def test_stock_torchrl_learns_to_reach_a_goal(agent, monkeypatch):
    monkeypatch.setattr(stock_torchrl_point, "RADIUS", 2.0)  # The goal is two steps away.
    shape = Shape(horizon=6, hidden=(32, 32), batch_size=64, steps_per_sample=4, context=2, gru_hidden=16)
    untrained, trained = (
        stock_torchrl.run(agent, shape, tasks=1, episodes_per_task=40, updates_per_episode=updates)
        for updates in (0, 10)
    )
    assert trained["current_error"] < 0.25 and untrained["current_error"] > 0.75


class Echo(gymnasium.Env):
    """One step, in which the best action is the observation."""

    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))
    cues = np.array([[-0.7], [0.7]], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.choice(self.cues)
        return self.cue, {}

    def step(self, action):
        return self.cue, -10 * abs(action - self.cue).item(), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("library", ["sb3", "sbx"])
def test_baselines3_learns_to_act_on_its_observation(library):
    pytest.importorskip({"sb3": "stable_baselines3", "sbx": "sbx"}[library])
    from benchmarks.peers import baselines3

    envs, shape = baselines3.DummyVecEnv([Echo] * 10), Shape(hidden=(32, 32), batch_size=64)
    model = baselines3.make_model(library, envs, shape, **baselines3.ONE_UPDATE_A_STEP, train_freq=10, seed=0)

    def error():
        return abs(model.predict(Echo.cues, deterministic=True)[0] - Echo.cues).max()

    assert error() > 0.6
    model.learn(1200, log_interval=None)
    assert error() < 0.2


@pytest.mark.parametrize("library", LIBRARIES)
def test_baselines3_makes_one_update_an_env_step(library, monkeypatch):
    module = pytest.importorskip({"sb3": "stable_baselines3", "sbx": "sbx"}[library])
    from benchmarks.peers import baselines3

    train = baselines3.make_training(library, SHAPE, steps=16, num_envs=2)
    counts, original = [], module.SAC.train

    def counted(self, gradient_steps, batch_size):
        counts.append(gradient_steps)
        original(self, gradient_steps, batch_size)

    monkeypatch.setattr(module.SAC, "train", counted)
    train()
    assert sum(counts) == 16


@pytest.mark.parametrize("library", ["gymnasium", "envpool"])
def test_vector_envs_run_whole_episodes(library):
    pytest.importorskip(library)
    envs = vector_envs.make_envs(library, "Reacher-v5", 2, steps=3)
    envs.reset()
    truncated = [bool(envs.step(torch.zeros(2, 2).double().numpy())[3].all()) for _ in range(3)]
    assert truncated == [False, False, True]
