"""Budgets in env steps, rounds that hide the boundaries, and saves that write only what is new."""

import numpy as np
import pytest
import torch

from tests.envs.test_external import SETTINGS as SLIDER
from tests.helpers import AGENTS, TINY, results, tiny_config, tiny_trainer
from trl_crl.agents import Exploration
from trl_crl.api import evaluate_run, load_run, train
from trl_crl.config import builders
from trl_crl.errors import ConfigError, RunError
from trl_crl.mitigations import Mitigation
from trl_crl.modules import GRUEncoder
from trl_crl.report import write_report
from trl_crl.runs.directory import RunDirectory
from trl_crl.training import Trainer

IN_STEPS = (*SLIDER, "env.horizon=12", "schedule.steps_per_task=100", "train.updates_per_step=0.1")
SEEN = []


class Spy(Mitigation):
    def __init__(self, agent):
        super().__init__(agent)

    def before_storing(self, episodes):
        SEEN.append(("new", len(episodes), "task" in episodes))

    def after_round(self, agent, buffer, slots, task_ends):
        SEEN.append(("round", len(slots), task_ends))

    def before_task(self, agent, task):
        SEEN.append(("task", task))


class BoundarySpy(Spy):
    sees_boundaries = True


class TaskSpy(Spy):
    sees_tasks = True


def spied(kind, folder, *overrides):
    SEEN.clear()
    spy = "mitigation.spy.name=spy", f"mitigation.spy._target_={__name__}.{kind}"
    return train(*TINY, "agent=sac", *spy, *overrides, f"run_dir={folder}")


@pytest.mark.parametrize(("num_envs", "size"), [(4, 3), (5, 3), (6, 6), (10, 6)])
def test_no_round_shows_where_a_task_ends(num_envs, size, tmp_path):
    spied("Spy", tmp_path, f"train.num_envs={num_envs}")
    assert [("new", size, False), ("round", size, False)] * (18 // size) == SEEN


@pytest.mark.parametrize(
    ("kind", "told", "label"),
    [("BoundarySpy", [None] * 3, "told the boundaries"), ("TaskSpy", [0, 1, 0], "told the tasks")],
)
def test_a_part_that_declares_it_is_told_of_tasks_and_labelled_so(kind, told, label, tmp_path):
    run = spied(kind, tmp_path / "run", "schedule.tasks=[[1,0],[0,1],[1,0]]")
    rounds = [("new", 3, False), ("round", 3, False), ("new", 3, False), ("round", 3, True)]
    assert [event for task in told for event in (("task", task), *rounds)] == SEEN
    assert label in write_report([run.run_dir], tmp_path / "report").read_text()


def test_a_budget_in_steps_gives_each_task_its_steps_and_their_updates(tmp_path):
    summary = train(*IN_STEPS, "agent=rd", f"run_dir={tmp_path}").summary
    episodes, evaluation = (RunDirectory(tmp_path).table(name) for name in ("episodes", "evaluation"))
    assert len(set(episodes["length"])) > 2 and (episodes["env_steps"] == episodes["length"].cumsum()).all()
    assert (
        summary["env_steps"] == episodes["env_steps"][-1] and summary["updates"] == summary["env_steps"] // 10
    )
    before_round = np.repeat([0, *episodes["env_steps"][3::4]][:-1], 4)
    assert (episodes["task"] == before_round // 100).all()
    assert (evaluation["env_steps"] // 100).tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert ((evaluation["length"] >= 1) & (evaluation["length"] <= 12)).all()


def test_an_outside_env_gets_an_update_for_every_two_real_steps(tmp_path):
    settings = [each for each in SLIDER if not each.startswith("train.updates_per_episode")]
    summary = train(*settings, "agent=sac", "schedule.episodes_per_task=4", f"run_dir={tmp_path}").summary
    assert summary["updates"] == summary["env_steps"] // 2 and summary["env_steps"] < 12 * 6


@pytest.mark.parametrize("schedule", ["drift", "interleaved"])
def test_other_schedules_follow_a_budget_in_steps_as_they_do_one_in_episodes(schedule, tmp_path):
    def goals(*budget):
        trainer = tiny_trainer("agent=oracle", f"schedule={schedule}", "train.num_envs=1", *budget)
        while not trainer.clock.finished:
            trainer.collect()
        return trainer.learner.buffer[:]["task"][:, 0]

    torch.testing.assert_close(goals("schedule.steps_per_task=36"), goals())


def test_runs_in_steps_resume_exactly_and_report_against_steps(tmp_path, monkeypatch):
    settings = (
        *IN_STEPS,
        "agent=3rl",
        "agent.encoder.sliding=true",
        "replay.capacity=60",
        "checkpoint_seconds=0",
    )
    alone = [train(*settings, f"seed={seed}", f"runs_root={tmp_path / 'alone'}").run_dir for seed in (0, 1)]
    save = Trainer.save

    def save_and_stop(self):
        save(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "save", save_and_stop)
    while not (tmp_path / "cut" / "summary.json").exists():
        try:  # noqa: SIM105
            train(*settings, f"run_dir={tmp_path / 'cut'}")
        except KeyboardInterrupt:
            pass
    assert results(tmp_path / "cut") == results(alone[0])
    page = write_report(alone, tmp_path / "report").read_text()
    assert "external, by env steps" in page and "damaged" not in page.split("</style>")[-1]


def test_a_task_must_last_a_round():
    with pytest.raises(ConfigError, match=r"steps_per_task=20 must be at least .* = 24"):
        train(*TINY, "schedule.steps_per_task=20")


def test_a_save_writes_only_what_is_new(tmp_path, monkeypatch):
    written, save = [], Trainer.save

    def measured(self):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}
        save(self)
        new = [path for path in tmp_path.glob("*/*") if before.get(path) != path.stat().st_mtime_ns]
        written.append(sum(path.stat().st_size for path in new))

    monkeypatch.setattr(Trainer, "save", measured)
    long = (
        "env.horizon=200",
        "schedule.episodes_per_task=30",
        "train.num_envs=10",
        "train.updates_per_episode=0.1",
    )
    train(*TINY, *long, "agent=sac", "checkpoint_seconds=0", f"run_dir={tmp_path}")
    one_round = 10 * 200 * (7 * 4 + 1)
    assert len(written) == 9 and one_round < written[0] and max(written[:-1]) < written[0] + 0.1 * one_round


def test_the_journal_of_a_bounded_replay_stays_bounded_and_leaves_other_files_alone(tmp_path):
    (tmp_path / "run").mkdir()
    settings = (
        *TINY,
        "agent=sac",
        "schedule.episodes_per_task=24",
        "replay.capacity=48",
        "checkpoint_seconds=0",
    )
    train(*settings, f"run_dir={tmp_path}")
    assert len(list(tmp_path.glob("journal/*.episodes"))) <= 4
    (tmp_path / "journal" / "mine.episodes").write_text("mine")
    (tmp_path / "summary.json").unlink()
    max((tmp_path / "checkpoints").iterdir()).unlink()
    train(*settings, f"run_dir={tmp_path}")
    assert (tmp_path / "journal" / "mine.episodes").read_text() == "mine"


def test_a_damaged_journal_falls_back_or_stops_and_the_weights_still_load(tmp_path, caplog):
    settings = (*TINY, "checkpoint_seconds=0", f"run_dir={tmp_path}")
    whole = results(train(*settings).run_dir)
    first, *_, last = sorted(tmp_path.glob("journal/*.episodes"))
    (tmp_path / "summary.json").unlink()
    last.write_bytes(last.read_bytes()[:-1] + b"x")
    assert results(train(*settings).run_dir) == whole and "falling back" in caplog.text
    (tmp_path / "summary.json").unlink()
    first.unlink()
    with pytest.raises(RunError, match="No checkpoint"):
        train(*settings)
    assert first.name in caplog.text and load_run(tmp_path).episode == 18


@pytest.mark.parametrize(("period", "idle"), [(137, True), (18, True), (15, False)])
def test_a_mitigation_that_never_acted_is_told(period, idle, tmp_path, caplog):
    train(*TINY, "agent=sac", "mitigation=ewc", f"mitigation.ewc.period={period}", f"run_dir={tmp_path}")
    assert (
        f"mitigation.ewc had no effect, since the run did not outlast period={period}" in caplog.text
    ) == idle


def test_priorities_of_the_dynamics_batch_follow_the_dynamics_loss():
    learner = tiny_trainer(
        "agent=rd", "replay=prioritised", "replay.dynamics_beta=0", "replay.beta=0"
    ).learner
    learner.buffer.overwrite(("next", "observation"), torch.tensor([2]), torch.full((1, 6, 2), 1e4))
    learner.update(10)
    assert (learner.sample(50)["dynamics", "index"] == 2).double().mean() > 0.8


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_trains_on_discrete_actions(name, tmp_path):
    cart = "env=external", "env.id=CartPole-v1", "env.set_task=examples.cartpole.set_length"
    more = "schedule.tasks=[0.4,0.6]", "exploration=openings", "mitigation=[ewc,distil_policy]"
    trainer = tiny_trainer(*cart, *more, f"agent={name}")
    for mitigation in trainer.learner.mitigations.values():
        mitigation.consolidate(trainer.learner.agent, trainer.learner.buffer, torch.arange(3))
    assert trainer.learner.update(2).isfinite().all()
    assert trainer.learner.buffer[:]["action"].flatten(0, 1).unique(dim=0).tolist() == [[0, 1], [1, 0]]


def test_a_part_cannot_be_told_the_starts_of_tasks_that_are_interleaved(tmp_path):
    with pytest.raises(ConfigError, match="must come in blocks"):
        spied("TaskSpy", tmp_path, "schedule=interleaved")


class Rescaling(GRUEncoder):
    scale = 1.0

    def before_storing(self, episodes):
        self.scale = float(episodes["next", "reward"].abs().mean())

    def features(self, *transition):
        return super().features(*transition) * self.scale


class Cooling(Exploration):
    share = 1.0

    def begin(self, num_envs, actions, generator):
        self.share *= 0.5

    def __call__(self, step):
        return step.set("action", step["action"] * (1 - self.share))


def test_plain_attributes_of_an_encoder_and_of_exploration_come_back_on_loading_and_resuming(tmp_path):
    own = f"agent.encoder._target_={__name__}.Rescaling", f"exploration._target_={__name__}.Cooling"
    settings = (*TINY, *own, "checkpoint_seconds=0", f"run_dir={tmp_path}")
    whole = results(train(*settings).run_dir)
    rows, _ = evaluate_run(load_run(tmp_path, allow=[__name__]))
    stored = RunDirectory(tmp_path).table("evaluation")["return"][-3:]
    np.testing.assert_allclose([row["return"] for row in rows], stored, rtol=1e-6)
    (tmp_path / "summary.json").unlink()
    max((tmp_path / "checkpoints").iterdir()).unlink()
    assert results(train(*settings).run_dir) == whole


def test_a_cooldown_shortens_each_step_in_proportion(tmp_path):
    def step_at(episode, cooldown):
        settings = f"train.cooldown={cooldown}", "train.updates_per_episode=0.06", f"run_dir={tmp_path}"
        trainer = builders.make_trainer(tiny_config(*settings, "agent=sac"))
        trainer.clock.episode, before = episode, trainer.learner.state["weights"].clone()
        trainer.advance()
        assert trainer.updates == 1
        return (trainer.learner.state["weights"] - before).abs().max()

    # Adam's first step is as long as the learning rate. Three of the 18 episodes are left.
    assert [step_at(15, share) for share in (0, 0.1, 0.5)] == pytest.approx([3e-3, 3e-3, 1e-3], rel=1e-3)
