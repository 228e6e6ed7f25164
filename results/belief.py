"""python -m results.belief RUN_DIR: draws what a finished run of `retain` believes within three episodes."""

import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from results.figures import FIGURES
from trl_crl.agents import Policy
from trl_crl.api import SavedRun, load_run
from trl_crl.config.inheritance import stored_replay
from trl_crl.config.problem import make_schedule
from trl_crl.evaluation import evaluate
from trl_crl.modules.encoder import TRANSITION_KEYS
from trl_crl.report.style import paper_style
from trl_crl.runs.directory import RunDirectory

STEPS = 20


def stored_eras(run: SavedRun) -> Tensor:
    """The era of each training episode."""
    stored = stored_replay(RunDirectory(run.path).checkpoints.load(), run.config)
    return stored.get(torch.from_numpy(stored.order))["era"][:, 0]


@torch.no_grad()
def figure(path: Path) -> Figure:
    run = load_run(path)
    goals, conditioner = make_schedule(run.config).goals, run.agent.conditioner
    eras, tasks = stored_eras(run), [len(goals) * share // 4 for share in (1, 2, 3)]
    rollout = evaluate(run.make_env(len(tasks)), Policy(run.agent), goals[tasks], steps=STEPS).rollout
    states = [conditioner.initial_state(len(tasks))]
    for step in rollout.unbind(1):
        transition = conditioner.scaling.transition(*(step[key] for key in TRANSITION_KEYS))
        states.append(conditioner.step(states[-1], *transition))
    beliefs = torch.stack([conditioner.odds(state).softmax(-1)[:, eras] for state in states], -1)

    drawn = Figure(figsize=(7.5, 2.6), layout="constrained")
    panels = drawn.subplots(1, len(tasks), sharey=True)
    for axes, task, belief in zip(panels, tasks, beliefs, strict=True):
        extent = -0.5, STEPS + 0.5, 0, len(goals)
        image = axes.imshow(
            belief, cmap="Oranges", vmin=0, vmax=1, origin="lower", aspect="auto", extent=extent
        )
        axes.axhline(task + 0.5, color="black", linestyle=":", linewidth=0.9)
        axes.set(xlabel="Step of the episode", xticks=range(0, STEPS + 1, 5), title=f"Tested on task {task}")
        axes.grid(False)
    panels[0].set_ylabel("Task on which the era trained")
    drawn.colorbar(image, ax=panels, label="Belief in the era")
    return drawn


if __name__ == "__main__":
    with paper_style():
        figure(Path(sys.argv[1])).savefig(FIGURES / "belief.png", dpi=140)
