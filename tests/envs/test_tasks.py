"""Tasks as names or dicts, and with lengths of their own."""

import pandas as pd
import pytest

from tests.envs import outside
from tests.envs.test_external import SETTINGS
from tests.helpers import TINY
from trl_crl.api import evaluate_run, load_run, train
from trl_crl.envs.tasks import Tasks
from trl_crl.errors import ConfigError
from trl_crl.report.runs import load_run as read


@pytest.mark.parametrize(
    ("written", "tasks", "vectors"),
    [
        ("[left,right,left]", ["left", "right"], [[1, 0], [0, 1]]),
        ("[{b:2,a:0.1},{a:0.3,b:4}]", [{"a": 0.1, "b": 2}, {"a": 0.3, "b": 4}], [[0.1, 2], [0.3, 4]]),
        ("[{side:left},{far:true}]", [{"side": "left"}, {"far": True}], [[1, 0], [0, 1]]),
    ],
)
def test_the_env_gets_each_task_as_it_was_written(written, tasks, vectors, tmp_path):
    outside.told.clear()
    settings = "env.set_task=tests.envs.outside.note_task", f"schedule.tasks={written}", "agent=oracle"
    train(*SETTINGS, *settings, f"run_dir={tmp_path}")
    assert {repr(sorted(task.items()) if isinstance(task, dict) else task) for task in outside.told} == {
        repr(sorted(task.items()) if isinstance(task, dict) else task) for task in tasks
    }
    assert pd.read_csv(tmp_path / "tasks.csv").iloc[:, 1:].to_numpy().tolist() == vectors
    run = load_run(tmp_path, allow=["tests"])
    evaluate_run(run, tasks[:1])
    assert outside.told[-1] == tasks[0]
    with pytest.raises(ConfigError, match="not 'elsewhere'"):
        evaluate_run(run, ["elsewhere"])


def test_only_numbers_have_something_between_them():
    assert Tasks([{"mass": 1}, {"mass": 3}]).task([2.0]) == {"mass": 2.0}
    with pytest.raises(ConfigError, match="a way between them"):
        train(*SETTINGS, "schedule=drift", "schedule.tasks=[left,right]")


def test_each_task_can_have_its_own_episodes(tmp_path):
    train(*TINY, "schedule=cycle", "schedule.episodes_per_task=[2,6,4]", f"run_dir={tmp_path}")
    run = read(tmp_path)
    assert run.episodes["task"].tolist() == ([0] * 2 + [1] * 6 + [2] * 4) * 2
    assert run.evaluation["episode"].unique().tolist() == [2, 8, 12, 14, 20, 24]


def test_each_task_can_have_its_own_steps(tmp_path):
    train(*TINY, "schedule.steps_per_task=[30,80,25]", "report=true", f"run_dir={tmp_path}")
    run = read(tmp_path)  # A round has 24 steps.
    assert run.episodes["task"].tolist() == [0] * 8 + [1] * 12 + [2] * 4
    assert run.evaluation_times(run.evaluation["episode"].unique()).tolist() == [30, 110, 135]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["schedule.episodes_per_task=[2,6]"], "2 numbers, for 3 tasks"),
        (["schedule=shuffled", "schedule.tasks=5", "schedule.episodes_per_task=[1,2,3,4,5]"], "listed order"),
        (["schedule.episodes_per_task=null"], "needs episodes_per_task or steps_per_task"),
    ],
)
def test_lengths_that_do_not_fit_the_tasks_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        train(*TINY, *settings)
