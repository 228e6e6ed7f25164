import copy
import gc
import os
import platform
import random
import subprocess
import sys
import tomllib
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.helpers import TINY, run_command
from trl_crl import compiler
from trl_crl.compiler import Compiled, cache, cuda, gradient_hooks, scan
from trl_crl.errors import RunError


def test_loops_state_and_captured_views_stay_live():
    storage, total = torch.arange(8.0), torch.zeros(3)
    gain = torch.nn.Parameter(storage[2:5], requires_grad=False)

    def step(carry, value, factor):
        return [carry * factor + value, carry + value]

    def function(values):
        (sums,) = scan(step, torch.zeros(3), [values], [gain])
        total.add_(sums[-1])
        return [sums]

    compiled, expected_total = Compiled(function), torch.zeros(3)
    for factor in (2.0, 5.0):
        storage.fill_(factor)
        a, b, c = values = torch.randn(3, 3).T  # Not contiguous.
        expected = torch.stack([a, a + b, a * factor + b + c])
        torch.testing.assert_close(compiled(values)[0], expected)
        expected_total += expected[-1]
        torch.testing.assert_close(total, expected_total)
    gain.data = torch.full((8,), 7.0)[2:5]
    assert compiled(torch.ones(3, 3))[0][-1].tolist() == [9.0] * 3


def three_calls(wrap):
    """All that a function with noise and state returns, changes and leaves of the generator."""
    torch.manual_seed(1)
    network, calls = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout()), torch.zeros(())
    unread = nn.BatchNorm1d(3)

    def function(values):
        calls.add_(1)
        unread(values)
        features = network(values)
        torch.rand(2)
        draws = [
            torch.bernoulli(features.detach().sigmoid()),
            torch.randn_like((2 * values).T),
            torch.rand(3) - torch.rand(3),
            torch.randint(9, (4,)),
            torch.distributions.Normal(features, 1.0).sample(),
            *scan(lambda carry, value: [carry + torch.rand(3), carry + value], values[0], [values[:2]], []),
        ]
        gradients = torch.autograd.grad((features * values).sum(), network[0].weight)
        return [*gradients, *(draw + 1 for draw in reversed(draws))]

    function, history = wrap(function), []
    for _ in range(3):
        outputs = function(torch.randn(6, 3))
        history.append(copy.deepcopy([outputs, calls, network.state_dict(), unread.state_dict()]))
    return history, torch.get_rng_state()


def test_noise_and_unlisted_state_are_as_eager_from_the_first_call():
    assert_close(three_calls(Compiled), three_calls(lambda function: function), atol=1e-4, rtol=1e-4)


def forgiving(values):
    try:
        return values * values[0].item()
    except Exception:
        return values


class ThroughNumpy(torch.autograd.Function):
    forward = staticmethod(lambda context, values: values.clone())
    backward = staticmethod(lambda context, slope: torch.from_numpy(2 * slope.numpy()))


WEIGHT = nn.Parameter(torch.ones(3))
UNTRACEABLE = {
    "if": lambda x: x if x.sum() > 0 else -x,
    "item": lambda x: x * x[0].item(),
    "captured item": lambda x: x * WEIGHT[0].item(),
    "float": lambda x: x * float(x[0]),
    "equal": lambda x: x * torch.equal(x, x),
    "slice": lambda x: x[: x.argmax()],
    "numpy": lambda x: torch.from_numpy(x.numpy() + 1),
    "asarray": lambda x: x * np.asarray(x).sum(),
    "dlpack": lambda x: x * np.from_dlpack(x).sum(),
    "tolist": lambda x: x * x.tolist()[0],
    "list": lambda x: torch.tensor([x[0], x[1]]),
    "legacy list": lambda x: torch.Tensor([x[0], x[1]]),
    "deepcopy": lambda x: copy.deepcopy(x),
    "parameter": lambda x: nn.Parameter(2 * x) + 1,
    "subclass": lambda x: x.as_subclass(torch.Tensor) + 1,
    "set data": lambda x: setattr(nn.Parameter(torch.ones(3)), "data", x),
    "mask": lambda x: x / len(x[x > 0]),
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "own generator": lambda x: x + torch.rand(3, generator=torch.Generator()),
}


@pytest.mark.parametrize(
    ("function", "line"),
    [
        *(pytest.param(each, each.__code__.co_firstlineno, id=name) for name, each in UNTRACEABLE.items()),
        (forgiving, forgiving.__code__.co_firstlineno + 2),
        (
            lambda x: torch.autograd.grad(ThroughNumpy.apply(WEIGHT), WEIGHT, x)[0],
            ThroughNumpy.backward.__code__.co_firstlineno,
        ),
    ],
)
def test_what_a_trace_would_freeze_is_refused_at_its_line(function, line):
    with pytest.raises(RunError) as refusal:
        compiler._trace(lambda x: [function(x)], [torch.arange(3.0)])
    cause, way_out = str(refusal.value).splitlines()
    assert cause.startswith(f"{__file__}:{line} cannot be compiled")
    assert way_out == "compile=false runs it."


@pytest.mark.parametrize("draw", [np.random.normal, random.random])
def test_noise_from_outside_torch_is_refused(draw):
    with pytest.raises(RunError, match="NumPy's or Python's generator"):
        Compiled(lambda x: [x + draw()])(torch.ones(1))


def test_a_failed_trace_changes_nothing_and_a_plain_bug_keeps_its_own_error():
    calls = torch.zeros(2)
    with pytest.raises(RunError):
        Compiled(lambda x: [calls[0].add_(1), x.item(), calls[1].add_(1)])(torch.ones(()))
    with pytest.raises(IndexError):
        Compiled(lambda x: [calls.add_(1), x[5]])(torch.ones(2))
    assert calls.tolist() == [0, 0]


def test_a_gradient_hook_is_seen_until_it_is_removed():
    parameter = nn.Parameter(torch.ones(1))
    assert not gradient_hooks(parameter)
    with parameter.register_hook(torch.neg):
        assert gradient_hooks(parameter)
    assert not gradient_hooks(parameter)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Stands in for the C++ compiler, with a cache of its own."""

    def write(path):
        path.write_bytes(b"machine code")
        path.with_suffix(".json").write_bytes(b"calls")

    monkeypatch.setenv("TRL_CRL_CACHE", str(tmp_path / "cache"))
    return mock.Mock(side_effect=write)


@pytest.mark.parametrize("suffix", [".so", ".json", ".sum"])
@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[::-1], None])
def test_a_damaged_library_is_rebuilt_once(build, suffix, damage):
    file = cache.library("graph", build).with_suffix(suffix)
    intact = file.read_bytes()
    file.write_bytes(damage(intact)) if damage else file.unlink()
    for _ in range(2):
        cache.library("graph", build)
    assert (file.read_bytes(), build.call_count) == (intact, 2)


def test_another_libc_or_compiler_gets_its_own_library(build, tmp_path, monkeypatch):
    script = tmp_path / "c++"
    script.touch(0o755)
    monkeypatch.setenv("CXX", str(script))
    paths = [cache.library("graph", build)]
    script.write_text("a later release")
    paths.append(cache.library("graph", build))
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.17"))
    paths.append(cache.library("graph", build))
    assert len(set(paths)) == 3


@pytest.mark.parametrize(("value", "place"), [("a b", "a b"), ("~/c", "home/c"), ("", "home/.cache/trl_crl")])
def test_the_cache_may_be_relative_or_under_home(value, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TRL_CRL_CACHE", value)
    assert compiler.cache_dir() == tmp_path / place


def test_an_unwritable_cache_is_told_once_and_done_without(build, tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert [cache.library("graph", build).read_bytes() for _ in range(2)] == [b"machine code"] * 2
    assert build.call_count == 1
    (message,) = caplog.messages
    assert str(tmp_path / "cache") in message and "TRL_CRL_CACHE" in message


@pytest.mark.slow
def test_it_compiles_under_odd_paths_and_again_after_damage(tmp_path):
    odd = tmp_path / 'it\'s a $é "dir"'
    odd.mkdir()
    places = {"TRL_CRL_CACHE": "my cache", "TMPDIR": str(odd), "HOME": str(odd)}
    environment = {name: os.environ[name] for name in os.environ.keys() - {"TORCHINDUCTOR_CACHE_DIR"}}
    script = """
import torch
from trl_crl.compiler import Compiled
assert Compiled(lambda x: [2 * x])(torch.ones(2))[0].tolist() == [2, 2]
"""
    for damaged in ("*[0-9a-f][0-9a-f].so", "*.0.so", "*.json"):
        subprocess.run([sys.executable, "-c", script], cwd=odd, env=environment | places, check=True)
        (library,) = (odd / "my cache").glob(damaged)
        os.truncate(library, 5000)


def test_an_untested_torch_is_told_and_runs_uncompiled(monkeypatch, caplog, request):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (requirement,) = (each for each in project["dependencies"] if each.startswith("torch>"))
    monkeypatch.setattr(torch, "__version__", requirement.partition("<")[2] + ".0a0+git")
    compiler.can_compile.cache_clear()
    request.addfinalizer(compiler.can_compile.cache_clear)
    assert not compiler.can_compile()
    (message,) = caplog.messages
    assert f"needs {requirement}, not {torch.__version__}" in message


@pytest.fixture
def gpu(monkeypatch):
    """CPU tensors take the GPU's path, on which a graph replays nothing. Returns `torch.cuda`."""
    monkeypatch.setattr(compiler, "_device", lambda tensors: torch.device("cuda:1"))
    for name in ("CUDAGraph", "Stream", "current_stream", "device", "graph", "stream"):
        monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    cuda.has_toolkit.cache_clear()
    yield torch.cuda
    cuda.has_toolkit.cache_clear()


def test_a_cuda_graph_has_its_kernels_embedded_and_keeps_them_and_its_tensors(gpu, build, monkeypatch):
    alive = []

    class Runner:
        def __init__(self, library, models, device, kernel_directory, single_threaded):
            assert (Path(library).read_text(), device, single_threaded) == ("embedded", "cuda:1", True)

        def run(self, tensors):
            alive.extend(map(weakref.ref, [self, *tensors]))
            return [tensors[-1] + 1]

    def aot_compile(graph, inputs, options):
        path = Path(options["aot_inductor.output_path"])
        path.write_text("embedded" if options["aot_inductor.embed_kernel_binary"] else "loaded by path")
        return str(path)

    monkeypatch.setattr(cuda, "has_toolkit", mock.Mock(return_value=True))
    monkeypatch.setattr("torch._inductor.aot_compile", aot_compile)
    monkeypatch.setattr(torch._C._aoti, "AOTIModelContainerRunnerCuda", Runner, raising=False)
    compiled = Compiled(lambda x: [x + torch.tensor([1.0, 2.0])])
    compiled(torch.ones(2))
    gc.collect()
    assert len(alive) == 6 and all(each() is not None for each in alive)
    gpu.device.assert_called_once_with(torch.device("cuda:1"))


@pytest.mark.parametrize("empty_directory", [False, True])
def test_without_a_toolkit_cuda_graphs_hold_the_trace(gpu, empty_directory, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", str(tmp_path) if empty_directory else None)
    monkeypatch.setattr(compiler, "_compile", lambda *_: pytest.fail("compiled"))
    calls = torch.zeros(1)
    compiled = Compiled(lambda x: [2 * x, calls.add_(1)])
    assert [compiled(torch.ones(size))[0].tolist() for size in (1, 2)] == [[2], [2, 2]]
    assert gpu.CUDAGraph().replay.call_count == 2
    assert calls == 0, "only a replay may count"
    (message,) = (record.message for record in caplog.records if record.name.startswith("trl_crl"))
    assert message.startswith("No CUDA toolkit")


@pytest.mark.slow
def test_a_broken_compiler_is_named_with_the_way_out(tmp_path):
    broken = {"CXX": "false", "TRL_CRL_CACHE": str(tmp_path / "cache")}
    done = run_command("train", *TINY, "compile=true", cwd=tmp_path, env=os.environ | broken)
    assert done.returncode == 1 and "compile=false" in done.stderr and "Traceback" not in done.stderr


def test_importing_the_library_changes_no_setting():
    script = """
import gc, logging, os, signal, sys, torch, torchrl.envs, torchrl.objectives, mujoco, hydra
def settings():
    return (dict(os.environ), torch.get_num_threads(), torch.get_default_dtype(), gc.isenabled(),
            torch.get_rng_state().tolist(), torch.get_float32_matmul_precision(),
            torch.distributions.Distribution._validate_args,
            logging.root.level, list(logging.root.handlers), signal.getsignal(signal.SIGTERM))
before = settings()
import trl_crl.api, trl_crl.report, trl_crl.sweep, trl_crl.train, trl_crl.evaluate
assert settings() == before
private = {f"trl_crl.compiler.{name}" for name in ("graphs", "guards", "inductor", "recording", "tracing")}
assert not private & sys.modules.keys(), "compile=false must not depend on torch's private modules"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
