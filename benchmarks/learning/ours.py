"""`sac` on the defaults for outside envs, or the recurrent agent of `experiment=published`."""

import tempfile

from benchmarks.learning.problems import UPDATES_PER_STEP, Judge, Problem
from trl_crl import process

ROWS = {"Pendulum-V": "pendulum_v", "Wind": "wind"}


def train(problem: Problem, seed: int, judge: Judge) -> None:
    process.prepare()
    from benchmarks import ours
    from trl_crl.agents import Controller

    chosen = ["env=single", f"env.id={problem.name}", "agent=sac", "schedule.steps_per_task=1e6"]
    if problem.needs_memory:
        ratio = f"train.updates_per_step={UPDATES_PER_STEP[problem.name]}"
        chosen = [f"variant={ROWS[problem.name]}", ratio, "evaluation.every=100"]
    with tempfile.TemporaryDirectory() as folder:
        trainer = ours.trainer(ours.config(*chosen, f"seed={seed}", f"run_dir={folder}", "progress=false"), 0)
        player = Controller(trainer.learner.agent, trainer.collector.env, compile=True).predict
        trainer.advance()
        while judge.goes_on(lambda: player) and not trainer.clock.finished:
            trainer.advance()
