"""Builds a graph into a shared library with AOTInductor, and loads it."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode

from trl_crl.errors import RunError
from trl_crl.hardware import cpu_capabilities

_OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # Torch's own generator, and so the numbers of an eager run.
    "aot_inductor.embed_kernel_binary": True,  # Or GPU kernels are loaded from where they were built.
    "cpp.use_decompose_tanh": True,  # One exponential, in place of a slower exact routine.
    "pattern_matcher": False,  # It would undo the split of `addmm`.
    # The rest only shorten compilation.
    "aot_inductor.enable_line_tables": False,
    "compile_threads": 1,
    "cpp.vec_isa_ok": True,
    "joint_graph_constant_folding": False,
}


def identity(graph: fx.GraphModule, inputs: list[Tensor], device: torch.device) -> object:
    """All that the generated code depends on."""
    return (
        [part.code for part in graph.modules() if isinstance(part, fx.GraphModule)],
        [(tensor.shape, tensor.dtype, tensor.device) for tensor in inputs],
        _OPTIONS,
        torch.__version__,
        torch.get_default_dtype(),
        torch.get_num_threads(),
        sorted(cpu_capabilities().items()),
        torch.cuda.get_device_capability(device) if device.type == "cuda" else None,
    )


def compile_library(graph: fx.GraphModule, inputs: list[Tensor], path: Path) -> None:
    from torch._inductor import aot_compile, list_options
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    for part in graph.modules():
        for node in part.graph.nodes:  # type: ignore[union-attr]
            node.meta.clear()
    # A loop's counter is a symbolic integer, which needs a shape environment.
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
    fakes = tuple(mode.from_tensor(tensor) for tensor in inputs)
    # Each release of torch has its own set of options.
    options = {name: _OPTIONS[name] for name in _OPTIONS.keys() & list_options()}
    with _workshop() as (scratch, paths), torch.no_grad(), tracing(TracingContext(mode)):
        try:
            library = aot_compile(graph, fakes, options=options | paths)
        except Exception as error:
            lines = f"{type(error).__name__}: {error}".splitlines()
            cause = next((line for line in lines if "error:" in line), lines[0])
            raise RunError(f"Compiling failed ({cause}). compile=false trains without it.") from error
        shutil.move(str(library), path)
        # The library calls some of torch's operations through a list, which it looks for beside itself.
        for calls in scratch.glob("*.wrapper.json"):
            shutil.move(calls, path.with_suffix(".json"))


def load(library: Path, device: torch.device) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    runners: Any = torch._C._aoti
    try:
        if device.type == "cpu":
            return runners.AOTIModelContainerRunnerCpu(str(library), 1).run
        # The last argument, single-threaded, leaves out the event queries that graph capture forbids.
        return runners.AOTIModelContainerRunnerCuda(str(library), 1, str(device), "", True).run
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise RunError(
            f"Cannot load {library} ({cause}). Set TRL_CRL_CACHE to another directory, or compile=false."
        ) from error


@contextmanager
def _workshop() -> Iterator[tuple[Path, dict[str, Any]]]:
    """A directory to build in, and the options for it. Inductor does not quote paths in its commands."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir, temporary_cache_dir

    parent = tempfile.gettempdir()
    with tempfile.TemporaryDirectory(dir=parent if _is_plain(parent) else "/tmp") as scratch:
        options: dict[str, Any] = {"aot_inductor.output_path": os.path.join(scratch, "graph.so")}
        if _is_plain(cache_dir()) and _is_plain(default_cache_dir()):
            yield Path(scratch), options
        else:
            unshared = {"aot_inductor.precompile_headers": False, "cpp_cache_precompile_headers": False}
            with temporary_cache_dir(os.path.join(scratch, "cache")):
                yield Path(scratch), options | unshared


def _is_plain(path: str) -> bool:
    return re.fullmatch(r"/[\w./@+-]*", path, re.ASCII) is not None
