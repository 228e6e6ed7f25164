"""One update of each agent, sampling and optimiser included, on one core."""

import functools
import timeit
from unittest.mock import MagicMock

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import ours
from benchmarks.peers import stock_torchrl
from benchmarks.race import OURS, OURS_FP32, Figure
from trl_crl.config import builders

WIDE = ("env=reacher", "network.layer_norm=false", "network.hidden=[256,256]", "train.batch_size=256")
LONG = (
    "agent.encoder.context=50",
    "agent.encoder.hidden=128",
    "train.batch_size=1600",
    "train.steps_per_sample=50",
)
SHAPES = {"default shape": (), "2×256, batch 256": WIDE, "32 × 50 steps, GRU 128": LONG}
CASES = [
    *((agent, "default shape") for agent in ("sac", "3rl", "rd", "srd")),
    ("sac", "2×256, batch 256"),
    *((agent, "32 × 50 steps, GRU 128") for agent in ("3rl", "rd", "srd")),
]
cases = pytest.mark.parametrize(("agent", "shape"), CASES)


def prepare(agent, shape, *overrides):
    """The work's name, its config, and how many updates make one timed call."""
    count = {"default shape": 25, "2×256, batch 256": 10}.get(shape, 2)
    return f"`{agent}` update, {shape}", ours.config(f"agent={agent}", *SHAPES[shape], *overrides), count


@functools.cache
def peak_flops():
    square = torch.randn(256, 256)
    return 2 * 256**3 * 20 / min(timeit.repeat(lambda: square @ square, number=20, repeat=10))


@cases
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_ours(race, agent, shape, precision):
    work, settings, count = prepare(agent, shape, f"precision={precision}")
    if precision == "fp32" and builders.precision(prepare(agent, shape)[1]) == "fp32":
        pytest.skip("precision=auto is fp32 here")
    learner = ours.trainer(settings).learner
    race(work, OURS if precision == "auto" else OURS_FP32, lambda: learner.update(count), count, "updates")


@cases
def test_ours_uncompiled(race, agent, shape):
    work, settings, count = prepare(agent, shape, "compile=false", "precision=fp32")
    learner = ours.trainer(settings, 20).learner
    counter = FlopCounterMode(display=False)
    counter.mod_tracker = MagicMock(parents={"Global"})  # Its hooks on modules cannot handle TensorDicts.
    with counter:
        learner.update(1)
    race(work, "`compile=false`", lambda: learner.update(count), count, "updates", rounds=3)
    race.record(Figure(work, "fp32 floor", peak_flops() / counter.get_total_flops(), "updates/s"))


@cases
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_stock_torchrl(race, agent, shape, compiled, request):
    if compiled and agent != "sac" and not request.config.getoption("--compile-recurrent-peers"):
        pytest.skip("slower than eager, because the graph breaks at GRUModule")
    work, settings, count = prepare(agent, shape)
    update = stock_torchrl.make_update(agent, ours.shape_of(settings), compile=compiled)
    race(
        work,
        f"stock TorchRL: {compiled=}",
        lambda: [update() for _ in range(count)],
        count,
        "updates",
        rounds=3,
    )


@pytest.mark.parametrize("shape", ["default shape", "2×256, batch 256"])
@pytest.mark.parametrize(("library", "name"), [("sb3", "Stable-Baselines3"), ("sbx", "SBX")])
def test_baselines3(race, library, name, shape):
    pytest.importorskip("sbx")
    from benchmarks.peers import baselines3

    work, settings, _ = prepare("sac", shape)
    race(work, name, baselines3.make_update(library, ours.shape_of(settings), 50), 50, "updates", rounds=3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@cases
@pytest.mark.parametrize(
    "contender", [OURS, "stock TorchRL: eager", "stock TorchRL: compile and CUDA graphs"]
)
def test_cuda(race, agent, shape, contender):
    work, settings, _ = prepare(agent, shape, "device=cuda")
    if contender == OURS:
        call = functools.partial(ours.trainer(settings).learner.update, 50)
    else:
        fast = contender.endswith("graphs")
        update = stock_torchrl.make_update(
            agent, ours.shape_of(settings), compile=fast, device="cuda", cudagraphs=fast
        )
        call = lambda: [update() for _ in range(50)]  # noqa: E731
    race(f"{work}, GPU", contender, call, 50, "updates")
