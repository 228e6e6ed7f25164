"""Collection, replay, the GRU and evaluation."""

import pytest
import torch

from benchmarks import ours
from benchmarks.peers import stock_torchrl
from benchmarks.race import OURS
from trl_crl.compiler import Compiled
from trl_crl.modules.encoder import StackedLinear
from trl_crl.modules.gru import gru_sequence

STOCK = "stock TorchRL"
contenders = pytest.mark.parametrize("contender", [OURS, STOCK])
stored_sizes = pytest.mark.parametrize("stored", [100, 100_000])


@contenders
@pytest.mark.parametrize("size", [10, 320])
def test_collection(race, contender, size):
    settings = ours.config(f"train.num_envs={size}", f"schedule.episodes_per_task={size}")
    if contender == OURS:
        collect = ours.trainer(settings, 0).collect
    else:
        collect = stock_torchrl.make_collection(size, ours.shape_of(settings))
    race(f"Collection with the `rd` policy, {size} envs", contender, collect, 50 * size, "steps")


def filled(stored):
    trainer = ours.trainer(
        ours.config(f"schedule.episodes_per_task={stored}", f"replay.capacity={50 * stored}"), 100
    )
    buffer = trainer.learner.buffer
    episodes = buffer[:100].clone()
    while len(buffer) < stored:
        buffer.extend(episodes)
    return trainer.learner, episodes[:10]


@contenders
@stored_sizes
def test_replay_write(race, contender, stored):
    if contender == OURS:
        learner, episodes = filled(stored)
        write = lambda: learner.buffer.extend(episodes)  # noqa: E731
    else:
        write = stock_torchrl.make_replay_write(stored, 10, ours.shape_of(ours.config()))
    race(f"Replay write, {stored:,} episodes stored", contender, write, 10, "episodes", rounds=100)


@contenders
@stored_sizes
@pytest.mark.parametrize("batches", [1, 25])
def test_replay_sample(race, contender, stored, batches):
    shape = ours.shape_of(ours.config())
    if contender == OURS:
        buffer, layout = (
            filled(stored)[0].buffer,
            (shape.batch_size // shape.steps_per_sample, shape.steps_per_sample),
        )
        sample = lambda: buffer.sample_windows(batches, *layout, shape.context)  # noqa: E731
    else:
        one = stock_torchrl.make_replay_sample(stored, shape)
        sample = lambda: [one() for _ in range(batches)]  # noqa: E731
    race(
        f"Replay sample, {batches} at a time, {stored:,} episodes stored",
        contender,
        sample,
        batches,
        "batches",
        rounds=30,
    )


@contenders
@pytest.mark.parametrize(("steps", "units"), [(10, 32), (50, 128)])
def test_gru(race, contender, steps, units, batch=32, inputs=19):
    if contender == OURS:
        project, recurrent = StackedLinear(1, inputs, 3 * units), StackedLinear(1, units, 3 * units)
        bias, features = torch.zeros(1, 1, units, requires_grad=True), torch.randn(steps, batch, inputs)

        def gradients(features):
            projected = project(features.view(1, -1, inputs)).view(steps, 1, batch, -1)
            total = gru_sequence(projected, recurrent.weight, bias).square().sum()
            return torch.autograd.grad(total, [project.weight, project.bias, recurrent.weight, bias])

        compiled = Compiled(gradients)
        call = lambda: compiled(features)  # noqa: E731
    else:
        call = stock_torchrl.make_gru(batch, steps, units, inputs)
    race(
        f"GRU forward and backward, {batch} × {steps} steps, {units} units",
        contender,
        call,
        1,
        "passes",
        rounds=30,
    )


@contenders
@pytest.mark.parametrize("tasks", [10, 320])
def test_evaluation(race, contender, tasks, tmp_path):
    settings = ours.config(f"schedule.tasks={tasks}", f"run_dir={tmp_path}")
    if contender == OURS:
        trainer = ours.trainer(settings, 100)
        call = lambda: trainer.assessor.assess(trainer.clock)  # noqa: E731
    else:
        call = stock_torchrl.make_evaluation(tasks, ours.shape_of(settings))
    race(f"Evaluation and diagnostics, {tasks} tasks", contender, call, tasks, "tasks", rounds=5)
