import gymnasium
import pytest
import torch
from gymnasium import spaces
from torchrl.envs import GymEnv, SerialEnv, TransformedEnv, check_env_specs

from tests.envs.own import Wire, set_mark, steady
from trl_crl.envs import External, Transformed

CARTS = {
    "gymnasium": lambda: gymnasium.make("CartPole-v1"),
    "one-hot": lambda: GymEnv("CartPole-v1", categorical_action_encoding=False),
    "categorical": lambda: GymEnv("CartPole-v1", categorical_action_encoding=True),
    "batched": lambda num_envs: SerialEnv(num_envs, CARTS["categorical"]),
}


class Stepping(Wire):
    action_space = spaces.Discrete(3, start=-1)


@pytest.mark.parametrize("kind", CARTS)
def test_a_one_hot_action_pushes_the_cart_that_way(kind):
    env = External(2, make=CARTS[kind], set_task=lambda env, task: None, horizon=4)
    assert env.discrete
    check_env_specs(env)
    random = env.episodes()
    assert (
        random["action"].dtype == torch.float32 and (random["action"].sort().values == torch.arange(2)).all()
    )
    assert random["next", "last_action"].equal(random["action"])
    played = env.episodes(lambda step: step.set("action", torch.eye(2)))
    pushes = (played["next", "observation"] - played["observation"])[..., 1]
    torch.testing.assert_close(pushes, torch.tensor([[-0.195], [0.195]]).expand(2, 4), atol=0.005, rtol=0)


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: Transformed(TransformedEnv(env))])
def test_choices_count_from_the_start_of_the_space(wrap):
    env = wrap(External(make=Stepping, set_task=set_mark, horizon=1))
    played = [env.episodes(steady(*choice)) for choice in torch.eye(3).tolist()]
    assert env.discrete and [step["next", "observation"][0, 0, 0].round() for step in played] == [-1, 0, 1]
