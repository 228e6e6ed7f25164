import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import ExplorationType, set_exploration_type

from tests.helpers import tiny_config, tiny_trainer
from trl_crl.agents.scouting import scouting_actions
from trl_crl.agents.standardiser import Standardiser
from trl_crl.errors import ConfigError


def test_scouting_taps_each_motor_forwards_then_backwards():
    assert scouting_actions(5, 2, 0.5).tolist() == [[0.5, 0], [0, 0.5], [-0.5, 0], [0, -0.5], [0.5, 0]]


def test_every_episode_opens_with_the_scouting_whatever_explores():
    trainer = tiny_trainer("agent=scout", "exploration=openings", "exploration.share=1")
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        evaluated = trainer.collector.env.rollout(6, trainer.collector.policy)["action"]
    for actions in (evaluated, trainer.learner.buffer[:]["action"]):
        assert (actions[:, :2] == torch.eye(2)).all() and (actions[:, 2] != 0).all()


def test_an_agent_without_an_encoder_has_no_use_for_scouting():
    for setting in ("scout_steps=2", "standardise=0.1"):
        with pytest.raises(ConfigError, match=r"agent\.\w+ needs an encoder"):
            tiny_config("agent=sac", f"agent.{setting}")


@pytest.mark.parametrize("seed", range(3))
def test_the_standardiser_equals_whole_sample_statistics_of_the_real_steps(seed):
    generator = torch.Generator().manual_seed(seed)
    now, action, reward, later = (5 + torch.randn(30, 4, size, generator=generator) for size in (3, 2, 1, 3))
    mask = torch.arange(4) < torch.randint(1, 5, (30, 1), generator=generator)
    episodes = TensorDict(
        {
            "observation": now,
            "action": action,
            "mask": mask,
            "next": {"reward": reward, "observation": later},
        },
        [30, 4],
    )
    standardiser = Standardiser(3, 3, 2, floor=0.5)
    for some in episodes.split([1, 20, 9]):
        standardiser.observe(some)
    result = standardiser(episodes)
    changes = {"action": action, ("next", "observation"): later - now}
    changes["next", "reward"] = reward.diff(dim=1, prepend=torch.zeros(30, 1, 1))
    for key, values in changes.items():
        for step in range(3):
            real = values[mask[:, step], step]
            expected = (values[:, step] - real.mean(0)) / (real.var(0, correction=0) + 0.25).sqrt()
            torch.testing.assert_close(result[key][:, step], expected, rtol=1e-4, atol=1e-4)
