import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.envs import (
    CatFrames,
    Compose,
    GymWrapper,
    InitTracker,
    ObservationNorm,
    RewardScaling,
    RewardSum,
    StepCounter,
    TransformedEnv,
    check_env_specs,
)
from torchrl.modules import GRUModule

from tests.envs.own import SMALL, Bead, Wire, set_mark, steady
from trl_crl.api import train
from trl_crl.envs import External, PointReacher, Transformed
from trl_crl.errors import ConfigError, RunError
from trl_crl.evaluation import evaluate

GOALS = torch.tensor([[1.0], [4.0]])


def every_kind():
    return Compose(
        ObservationNorm(loc=0, scale=0.5, in_keys=[], in_keys_inv=["action"], standard_normal=True),
        ObservationNorm(loc=7, scale=10, in_keys=["observation"]),
        CatFrames(2, dim=-1, in_keys=["observation"]),
        RewardScaling(0, 100),
        RewardSum(),
        StepCounter(3),
    )


def dressed_point(num_envs: int, horizon: int, reveal_task: bool, goal_radius: float):
    point = PointReacher(num_envs, horizon=horizon, reveal_task=reveal_task, goal_radius=goal_radius)
    return TransformedEnv(point, every_kind())


def test_transforms_apply_to_observations_actions_rewards_and_ends_but_not_errors():
    scores = evaluate(TransformedEnv(Bead(2), every_kind()), steady(1.0), GOALS)
    assert scores.lengths.tolist() == [3, 3]
    assert scores.raw_observations[0, :, 0].tolist() == [0, 0.5, 1, 1.5, 1.5, 1.5, 1.5]
    assert scores.observations[0, :4].tolist() == [[7, 7], [7, 12], [12, 17], [17, 22]]
    assert scores.returns.tolist() == [-100, -900] and scores.errors.tolist() == [0.5, 2.5]
    played = scores.rollout[:, :3]
    assert played["last_reward"][:, 1:].equal(played["next", "reward"][:, :-1])
    assert played["last_action"][:, 1:].equal(played["action"][:, :-1]) and (played["action"] == 1).all()
    assert played["next", "episode_reward"][:, -1, 0].tolist() == [-100, -900]
    assert (
        played["next", "truncated"][0, :, 0].tolist() == [0, 0, 1] and not played["next", "terminated"].any()
    )


def test_it_is_a_sound_torchrl_env_through_partial_resets():
    env = Transformed(TransformedEnv(Bead(2, reveal_task=True), every_kind()))
    check_env_specs(env)
    current = env.step_mdp(env.step(env.reset().set("action", torch.ones(2, 1))))
    current = env.reset(current.set("_reset", torch.tensor([[True], [False]])))
    assert env.step(current.set("action", torch.ones(2, 1)))["next", "observation"].tolist() == [
        [7, 12],
        [12, 17],
    ]


def test_a_policy_keeps_its_state_in_a_primer_as_under_torchrl():
    gru = GRUModule(input_size=1, hidden_size=3, in_key="observation", out_key="features")
    policy = TensorDictSequential(gru, TensorDictModule(torch.nn.Linear(3, 1), ["features"], ["action"]))
    env = TransformedEnv(Bead(2), Compose(InitTracker(), gru.make_tensordict_primer()))
    with torch.no_grad():
        assert evaluate(env, policy, GOALS).rollout["action"].equal(env.rollout(6, policy)["action"])


def test_a_transform_that_makes_nan_stops_the_episode():
    env = TransformedEnv(Bead(2), RewardScaling(float("nan"), 1))
    with pytest.raises(RunError, match=r"Bead.*step 1 of the task \[1\]: the reward is NaN"):
        evaluate(env, steady(1.0), GOALS)


def test_other_envs_are_pointed_to_external_where_transforms_apply():
    def make(scale):
        return TransformedEnv(GymWrapper(Wire()), Compose(RewardScaling(0, scale), StepCounter(3)))

    with pytest.raises(ConfigError, match=r"not GymWrapper\. External"):
        evaluate(make(1), steady(1.0), GOALS)
    plain, scaled = (
        evaluate(
            External(2, make=make, options={"scale": scale}, set_task=set_mark, horizon=6), steady(1.0), GOALS
        )
        for scale in (1, 100)
    )
    torch.testing.assert_close(scaled.returns, 100 * plain.returns)
    assert scaled.lengths.tolist() == [3, 3]


def test_a_run_trains_on_it_and_draws_untransformed_paths(tmp_path):
    settings = (
        "env=custom",
        f"env._target_={__name__}.dressed_point",
        "+env.goal_radius=10",
        "schedule.tasks=2",
    )
    summary = train(*settings, *SMALL, "agent=rd", f"run_dir={tmp_path}").summary
    assert summary["all_tasks_return"] == pytest.approx(-3000, rel=0.15)
    assert summary["all_tasks_error"] == pytest.approx(1, abs=0.2)
    assert (tmp_path / "trajectories.csv").read_text().splitlines()[1] == "0,0,0,0"
