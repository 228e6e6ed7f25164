"""One update of each agent, sampling and optimiser included, on one core."""

import timeit
from contextlib import suppress
from functools import cache, partial
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch.nn.functional import linear
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import ours
from benchmarks.peers import stock_torchrl
from benchmarks.race import OURS, OURS_FP32, Figure, on_cores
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
    count = {"default shape": 50, "2×256, batch 256": 10}.get(shape, 2)
    return f"`{agent}` update, {shape}", ours.config(f"agent={agent}", *SHAPES[shape], *overrides), count


@cache
def peak_flops():
    """The best rate of MKL, oneDNN, OpenBLAS and, if it is installed, XLA."""
    rates = []
    for size in (256, 512):
        square = torch.randn(size, size)
        array, packed = square.numpy(), square.to_mkldnn()
        calls = [
            partial(torch.mm, square, square),
            partial(linear, packed, packed),
            partial(np.dot, array, array),
        ]
        with suppress(ImportError):
            import jax

            dot, held = jax.jit(jax.numpy.dot), jax.numpy.asarray(array)
            calls.append(lambda dot=dot, held=held: dot(held, held).block_until_ready())
        with on_cores(1):
            rates += [2 * size**3 * 4 / min(timeit.repeat(call, number=4, repeat=12)) for call in calls]
    return max(rates)


@cases
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_ours(race, agent, shape, precision):
    work, settings, count = prepare(agent, shape, f"precision={precision}")
    if precision == "fp32" and builders.precision(prepare(agent, shape)[1]) == "fp32":
        pytest.skip("precision=auto is fp32 here")
    learner = ours.trainer(settings).learner
    contender = OURS if precision == "auto" else OURS_FP32
    race(work, contender, lambda: learner.update(count), count, "updates", rounds=15)


@pytest.mark.parametrize("agent", ["3rl", "rd", "srd"])
def test_linear_encoder(race, agent):
    _, settings, count = prepare(agent, "32 × 50 steps, GRU 128", "encoder=linear")
    learner = ours.trainer(settings).learner
    stock = stock_torchrl.make_update(agent, ours.shape_of(settings), compile=False)
    calls = {OURS: (lambda: learner.update(count), count), "stock TorchRL's GRU": (stock, 1)}
    race.in_turns(f"`{agent}` update, 32 × 50 steps, linear 128", calls, "updates", rounds=5)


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
        call = partial(ours.trainer(settings).learner.update, 50)
    else:
        fast = contender.endswith("graphs")
        update = stock_torchrl.make_update(
            agent, ours.shape_of(settings), compile=fast, device="cuda", cudagraphs=fast
        )
        call = lambda: [update() for _ in range(50)]  # noqa: E731
    race(f"{work}, GPU", contender, call, 50, "updates")
