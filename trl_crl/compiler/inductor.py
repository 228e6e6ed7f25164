"""How Inductor is set up, and its whole libraries for a GPU."""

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

from trl_crl.hardware import cpu_capabilities

_OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # Torch's own generator, and so the numbers of an eager run.
    "aot_inductor.embed_kernel_binary": True,  # Or GPU kernels are loaded from where they were built.
    "cpp.use_decompose_tanh": True,  # One exponential, in place of a slower exact routine.
    "pattern_matcher": False,  # It would undo the split of `addmm`.
    # The rest only shorten compilation.
    "aot_inductor.enable_line_tables": False,
    "compile_threads": 1,
    "size_asserts": False,
    "alignment_asserts": False,
    "cpp.vec_isa_ok": True,
    "joint_graph_constant_folding": False,
}


def identity(graph: fx.GraphModule, inputs: list[Tensor], device: torch.device) -> object:
    """All that the generated code depends on."""
    return (
        [part.code for part in graph.modules() if isinstance(part, fx.GraphModule)],
        [(tensor.shape, tensor.dtype, tensor.device) for tensor in inputs],
        _OPTIONS,
        [
            (Path(__file__).parent / name).read_bytes()
            for name in ("recording.py", "program.py", "products.py")
        ],
        torch.__version__,
        torch.get_default_dtype(),
        torch.get_num_threads(),
        sorted(cpu_capabilities().items()),
        torch.cuda.get_device_capability(device) if device.type == "cuda" else None,
    )


@contextmanager
def faking(graph: fx.GraphModule, inputs: list[Tensor]) -> Iterator[list[Tensor]]:
    """Within this, Inductor can compile the graph for the stand-ins of `inputs` that it gives."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    for part in graph.modules():
        for node in part.graph.nodes:  # type: ignore[union-attr]
            node.meta.clear()
    # A loop's counter is a symbolic integer, which needs a shape environment.
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
    with torch.no_grad(), tracing(TracingContext(mode)):
        yield [mode.from_tensor(tensor) for tensor in inputs]


def compile_library(graph: fx.GraphModule, inputs: list[Tensor], path: Path) -> None:
    """For a GPU, with AOTInductor."""
    from torch._inductor import aot_compile

    with workshop() as (scratch, options), faking(graph, inputs) as fakes:
        options["aot_inductor.output_path"] = str(scratch / "graph.so")
        shutil.move(str(aot_compile(graph, tuple(fakes), options=options)), path)
        # The library calls some of torch's operations through a list, which it looks for beside itself.
        for calls in scratch.glob("*.wrapper.json"):
            shutil.move(calls, path.with_suffix(".json"))


def load(library: Path, device: torch.device) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    runners: Any = torch._C._aoti
    # The last argument, single-threaded, leaves out the event queries that graph capture forbids.
    return runners.AOTIModelContainerRunnerCuda(str(library), 1, str(device), "", True).run


@contextmanager
def workshop() -> Iterator[tuple[Path, dict[str, Any]]]:
    """A directory to build in, and Inductor's options. It does not quote paths in its commands."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir, temporary_cache_dir

    options = dict(_OPTIONS)
    parent = tempfile.gettempdir()
    with tempfile.TemporaryDirectory(dir=parent if _is_plain(parent) else "/tmp") as scratch:
        if _is_plain(cache_dir()) and _is_plain(default_cache_dir()):
            yield Path(scratch), options
        else:
            unshared = {"aot_inductor.precompile_headers": False, "cpp_cache_precompile_headers": False}
            with temporary_cache_dir(os.path.join(scratch, "cache")):
                yield Path(scratch), options | unshared


def _is_plain(path: str) -> bool:
    return re.fullmatch(r"/[\w./@+-]*", path, re.ASCII) is not None
