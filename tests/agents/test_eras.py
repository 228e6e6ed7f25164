import pandas as pd
import pytest
import torch
from tensordict import TensorDict

from tests.helpers import TINY, tiny_config, tiny_trainer
from trl_crl.agents import Agent, BelievedEra
from trl_crl.agents.eras import joins
from trl_crl.api import load_run, train
from trl_crl.errors import ConfigError
from trl_crl.replay import EpisodeBuffer, EpisodeStorage

ROUND, STEPS = 10, 20
REWARDS, DYNAMICS = [(1, 0), (-1, 0), (0, 0)], [(1, -0.5), (1, 0), (1, 0.5)]


def episodes(slope, drift):
    """The reward is `slope` times the new position, and each move is the action plus `drift`."""
    observation, action = torch.randn(2, ROUND, STEPS, 1)
    following = observation + 0.3 * action + drift + 0.02 * torch.randn_like(action)
    reward = slope * following + 0.1 * torch.randn_like(action)
    flag = torch.zeros_like(reward, dtype=torch.bool)
    later = {"observation": following, "reward": reward, "terminated": flag, "done": flag}
    return TensorDict({"observation": observation, "action": action, "next": later}, [ROUND, STEPS])


def live(tasks, seed, eras=8):
    """A conditioner that has met each task for three rounds, and each round's era in the end."""
    torch.manual_seed(seed)
    agent = Agent(1, 1, conditioner=lambda *parts: BelievedEra(*parts, eras=eras))
    conditioner, buffer = agent.conditioner, EpisodeBuffer(storage=EpisodeStorage(STEPS))
    for task in tasks:
        for _ in range(3):
            conditioner.before_storing(played := episodes(*task))
            conditioner.after_round(agent, buffer, buffer.extend(played), False)
    conditioner.review(agent, buffer)
    return conditioner, buffer[:]["era"][::ROUND, 0].view(-1, 3)


def believed(conditioner, task):
    state = conditioner.initial_state(ROUND)
    for step in episodes(*task).unbind(1)[:6]:
        transition = step["observation"], step["action"], step["next", "reward"], step["next", "observation"]
        state = conditioner.step(state, *transition)
    return conditioner.choice(state)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tasks", [REWARDS, DYNAMICS], ids=["rewards", "dynamics"])
def test_no_era_holds_two_tasks_and_a_new_episode_finds_one_of_its_own(tasks, seed):
    conditioner, eras = live(tasks, seed)
    assert sum(len(own.unique()) for own in eras) == len(eras.unique()) <= 4
    for task, own in zip(tasks, eras, strict=True):
        assert torch.isin(believed(conditioner, task), own).sum() >= ROUND - 1


@pytest.mark.parametrize("seed", range(3))
def test_a_revisit_joins_its_first_era(seed):
    _, eras = live([*DYNAMICS, DYNAMICS[0]], seed)
    assert eras[3].equal(eras[0]) and len(eras.unique()) == 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("sparse", "tried"), [(True, [0, 0, 1, 1]), (False, [0, 0, 0, 0])])
def test_where_rewards_are_sparse_it_tries_the_likely_era_that_the_critics_value_most(sparse, tried, seed):
    torch.manual_seed(seed)
    agent = Agent(1, 1, conditioner=lambda *parts: BelievedEra(*parts, eras=4, code_size=1))
    conditioner, buffer = agent.conditioner, EpisodeBuffer(storage=EpisodeStorage(STEPS))
    for era in (0, 1):
        played = episodes(0, 0).set("era", torch.full((ROUND, STEPS), era))
        played["next", "reward"][:, era] += 5 * sparse
        buffer.extend(played)
    conditioner.codes.data[:2, 0] = torch.tensor([-1.0, 1.0])
    # Each era is worth more on the side that its code points to.
    agent.algorithm.loss_module.q_values = lambda asked: (
        asked["observation"] * asked["critic_embedding"][..., 0, :1]
    )[None]
    for _ in range(2):
        conditioner.review(agent, buffer)
    places, nothing = torch.tensor([[-1.5], [-1.0], [1.0], [1.5]]), torch.zeros(4, 1)
    start = conditioner.initial_state(4)
    undecided = conditioner.step(start, places, nothing, nothing, places)._replace(misfit=start.misfit)
    assert conditioner.choice(undecided).tolist() == tried
    undecided.misfit[:, 1] = 50  # Squared errors that rule the second out.
    assert conditioner.choice(undecided).tolist() == [0] * 4


@pytest.mark.parametrize(("updates", "pace"), [(0, 10), (100, 10), (200, 2.5), (400, 1)])
def test_the_latest_code_hurries_only_when_rounds_are_short(updates, pace):
    agent = Agent(1, 1, conditioner=lambda *parts: BelievedEra(*parts, eras=4, code_size=1))
    conditioner, buffer = agent.conditioner, EpisodeBuffer(storage=EpisodeStorage(STEPS))

    def moves():
        conditioner.change_step(agent, steps := {"eras": {"codes": torch.ones(4, 1)}})
        return steps["eras"]["codes"].flatten().tolist()

    conditioner.before_storing(played := episodes(1, 0))
    for _ in range(updates):
        moves()
    conditioner.after_round(agent, buffer, buffer.extend(played), False)
    assert moves() == pytest.approx([pace, 1, 1, 1])


def test_more_tasks_than_eras_share_them_with_their_like():
    slopes = [-4, 4, -3.5, 3.5, -3, 3, -2.5, 2.5]
    _, eras = live([(slope, 0) for slope in slopes], seed=0, eras=4)
    assert not set(eras[::2].flatten().tolist()) & set(eras[1::2].flatten().tolist())


def test_eras_join_if_they_agree_or_room_is_short():
    contradiction = torch.tensor([[0, 0.2, 9], [9, 0, 3], [0.1, 0.1, 0]]) - 0.5
    counts = torch.tensor([10, 20, 30])
    assert joins(contradiction, counts, most=3) == [(0, 1)]
    contradiction[0, 1] = 6.5  # A harm of 65, against 50 for the next pair.
    assert joins(contradiction, counts, most=3) == []
    assert joins(contradiction, counts, most=2) == [(1, 2)]


def test_what_is_hidden_from_it_changes_nothing_that_it_does(tmp_path):
    """One stream of episodes, with other boundaries and task numbers. No reward can show a move of 1e-30."""
    common = *TINY, "agent=retain", "train.num_envs=3", "noise.reward=0.1"
    goals, runs = [[10, 0], [0, 10], [-10, 0]], []
    for repeats in (1, 2):
        listed = [[x, y + 1e-30 * again] for x, y in goals for again in range(repeats)]
        schedule = f"schedule.tasks={listed}", f"schedule.episodes_per_task={12 // repeats}"
        runs.append(train(*common, *schedule, f"run_dir={tmp_path / str(repeats)}"))
    first, second = (load_run(run.run_dir).agent for run in runs)
    torch.testing.assert_close(first.weights(), second.weights(), rtol=0, atol=0)
    assert first.conditioner.steps.count_nonzero() > 1
    assert [len((run.run_dir / "tasks.csv").read_text().splitlines()) - 1 for run in runs] == [3, 5]


def test_neither_its_policy_nor_its_replay_gets_the_task():
    trainer = tiny_trainer("agent=retain")
    assert "task" not in {*trainer.collector.policy.in_keys, *trainer.learner.buffer[:].keys()}


@pytest.mark.parametrize("other", ["agent=rd", "agent=oracle"])
def test_eras_replace_encoders_and_the_task(other):
    with pytest.raises(ConfigError, match=r"agent\.conditioner goes with neither"):
        tiny_config(other, "agent.conditioner={name: eras, _target_: trl_crl.agents.BelievedEra}")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("eras=2", r"agent\.conditioner\.eras must be from 4 to 4096"),
        ("optimsm=1", "Did you mean optimism"),
        ("_target_=trl_crl.agents.Openings", r"Unknown key agent\.conditioner\.eras"),
    ],
)
def test_a_bad_setting_of_the_conditioner_is_named(setting, message):
    with pytest.raises(ConfigError, match=message):
        tiny_trainer("agent=retain", f"agent.conditioner.{setting}")


@pytest.mark.parametrize("name", ["l2", "ewc", "mas", "distil_policy"])
def test_a_mitigation_acts_on_it(name, tmp_path):
    settings = f"mitigation={name}", f"mitigation.{name}.period=5", f"run_dir={tmp_path}"
    losses = pd.read_csv(train(*TINY, "agent=retain", *settings).run_dir / "losses.csv")
    assert losses[f"loss_mitigation_{name}"].max() > 0


def test_it_has_no_embeddings_to_distil():
    with pytest.raises(ConfigError, match="networks must include one that the agent has"):
        tiny_trainer("agent=retain", "mitigation=distil_embedding")
