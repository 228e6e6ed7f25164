import itertools
import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.helpers import tiny_trainer
from trl_crl.api import train
from trl_crl.envs import cycle, drift, explicit, interleaved, rotate, shuffled


def path(schedule):
    return torch.stack([schedule.goal(episode) for episode in range(schedule.episodes)])


def test_a_cycle_comes_back_to_each_task():
    assert path(cycle(None, [1, 2, 3], 2, cycles=2))[:, 0].tolist() == [1, 1, 2, 2, 3, 3] * 2


@pytest.mark.parametrize("make", [rotate, shuffled, interleaved])
def test_a_list_stands_in_for_the_circle(make):
    tasks = [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]
    assert sorted(path(make(None, tasks, 2)).tolist()) == sorted(path(explicit(tasks, 2)).tolist())
    assert path(explicit(tasks, 1)).tolist() == tasks


@pytest.mark.parametrize(("tasks", "episodes", "turns"), list(itertools.product((2, 5), (1, 7), (1.0, -0.5))))
def test_drift_moves_evenly_along_the_circle(tasks, episodes, turns):
    schedule = drift(3.0, tasks, episodes, 0.4, turns)
    goals = path(schedule)
    torch.testing.assert_close(goals[[0, -1]], schedule.goals[[0, -1]])
    turned = torch.view_as_complex(goals[1:]) / torch.view_as_complex(goals[:-1])
    step = 2 * torch.pi * turns * (tasks - 1) / tasks / (len(goals) - 1)
    torch.testing.assert_close(turned, torch.full_like(turned, step * 1j).exp())


def test_drift_goes_straight_between_listed_tasks():
    assert path(drift(None, [0, 4, 2], 3))[:, 0].tolist() == [0, 1, 2, 3, 4, 3.5, 3, 2.5, 2]


def test_training_episodes_get_the_drifting_goal():
    trainer = tiny_trainer("agent=oracle", "schedule=drift")
    torch.testing.assert_close(
        trainer.learner.buffer[:]["task"][:, 0], path(trainer.clock.schedule)[:6].float()
    )


@pytest.mark.parametrize(
    "make",
    [lambda: explicit([], 1), lambda: cycle(1.0, 2, 1, cycles=0), lambda: rotate(1.0, [1.0], 1, turns=2)],
)
def test_impossible_schedules_are_refused(make):
    with pytest.raises(ValueError, match=r"^(tasks|cycles) "):
        make()


@pytest.mark.parametrize("make", [rotate, shuffled, interleaved, cycle, drift])
def test_a_repeated_goal_is_one_task_revisited(make):
    schedule, apart = make(None, [5, 7, 5, 9], 3), make(None, [5, 7, 5 + 1e-9, 9], 3)
    assert schedule.goals.tolist() == [[5], [7], [9]]
    assert schedule.order == tuple([0, 1, 0, 2][task] for task in apart.order)
    torch.testing.assert_close(path(schedule), path(apart))
    assert schedule.unmerged().order == apart.order and path(schedule.unmerged()).equal(path(schedule))


def test_a_circle_that_comes_round_again_revisits_its_tasks():
    assert rotate(1.0, 6, 1, turns=-2).order == (0, 1, 2) * 2 and len(rotate(1.0, 30, 1, turns=15).goals) == 2
    assert len(rotate(1.0, 6, 1, turns=1.1).goals) == 6
    torch.testing.assert_close(path(drift(1.0, 6, 1, turns=2)), path(rotate(1.0, 6, 1, turns=2)))


def test_a_stored_run_that_numbered_a_revisit_apart_resumes_so(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "format-1-kinds" / "revisit"
    run = shutil.copytree(stored, tmp_path / "run")
    for name in ("summary.json", "checkpoints/000000000012.pt"):
        (run / name).unlink()
    summary = train(str(run / "config.yaml"), f"run_dir={run}").summary
    assert (run / "evaluation.csv").read_text().splitlines()[-1].startswith("12,2,")
    expected = json.loads((stored / "summary.json").read_text())
    assert summary["all_tasks_error"] == pytest.approx(expected["all_tasks_error"], rel=0.02)
