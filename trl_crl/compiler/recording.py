"""Runs Inductor's code for a graph once, and notes each call that it makes, as a CUDA graph does on a GPU."""

import ctypes
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, fx
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import CppCodeCache, PyCodeCache
from torch._inductor.compile_fx import compile_fx
from torch._inductor.lowering import lowerings
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trl_crl.compiler import inductor
from trl_crl.compiler.cache import MOST_FILES
from trl_crl.hardware import usable_cores

HEADER = "torch/csrc/inductor/cpp_prefix.h"
# Inductor would work these out again wherever they are read, such as for each entry of a normalised row.
_COSTLY = (torch.ops.aten.rsqrt.default, torch.ops.aten.log1p.default, torch.ops.aten.exp.default)
_SCALARS = {"int64_t": ctypes.c_int64, "float": ctypes.c_float, "double": ctypes.c_double}


@dataclass(eq=False)
class Kernel:
    """A C++ function that Inductor wrote. `file` is the number of the library that holds it."""

    name: str
    kinds: list[str]
    source: str
    file: int = 0
    library: Any = None

    def types(self) -> list[Any]:
        return [ctypes.c_void_p if "*" in kind else _SCALARS[kind.split()[-1]] for kind in self.kinds]


class Step(NamedTuple):
    """A call of a kernel or of one of torch's operations. `results` are the tensors that the latter made."""

    function: Any
    arguments: Sequence[Any]
    options: dict[str, Any]
    results: list[Tensor | None]
    written: list[Tensor]


class _Compiler(CppCodeCache):
    cpp_compile_command_flags = {"include_pytorch": True, "shared": True}  # noqa: RUF012  (Inductor's own)

    @classmethod
    def _get_uncompiled_header(cls, device: str) -> str:
        return HEADER


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.kernels: list[Kernel] = []

    def bind(self, kinds: list[str], source: str) -> Any:
        """In place of Inductor's own binding, which compiles each kernel as a Python extension."""
        name = f"kernel_{len(self.kernels)}"
        self.kernels.append(kernel := Kernel(name, kinds, source.replace(" kernel(", f" {name}(", 1)))

        def call(*arguments: Any) -> None:
            written = [
                value for value, kind in zip(arguments, kinds, strict=True) if not kind.startswith("const")
            ]
            self.steps.append(Step(kernel, arguments, {}, [], written))
            function = ctypes.CFUNCTYPE(None, *kernel.types())((name, kernel.library))
            function(*(value.data_ptr() if isinstance(value, Tensor) else value for value in arguments))

        return call

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs)
        given = {
            value.untyped_storage().data_ptr()
            for value in tree_leaves((args, kwargs))
            if isinstance(value, Tensor)
        }
        results = [
            value if isinstance(value, Tensor) and value.untyped_storage().data_ptr() not in given else None
            for value in tree_leaves(result)
        ]
        parameters = operation._schema.arguments
        values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
        changed = tree_leaves([values.get(each.name) for each in parameters if each.is_write])
        # What is left is views, and reads of loop counters, which are the same at every run.
        if written := [value for value in (*results, *changed) if isinstance(value, Tensor)]:
            self.steps.append(Step(operation, args, kwargs, results, written))
        return result


def record(graph: fx.GraphModule, inputs: list[Tensor], path: Path) -> tuple[list[Step], list[Tensor]]:
    """The steps from `inputs`, which they may change, to the outputs. Libraries are put beside `path`."""
    recorder = _Recorder()
    cores = usable_cores()
    with inductor.workshop() as (_, options), ThreadPoolExecutor(cores) as pool:

        def compiled(source: str) -> str:
            with config.patch(options):
                return _Compiler.load(source)._name

        # The header takes as long to compile as Inductor does to write the kernels, so both go on at once.
        header = pool.submit(compiled, f"#include <{HEADER}>\n// at::vec\n")
        with (
            inductor.faking(graph, inputs) as fakes,
            torch._functorch.config.patch(enable_autograd_cache=False),
            _adjusted(recorder),
        ):
            PyCodeCache.cache_clear()
            run: Any = compile_fx(graph, fakes, config_patches=options | {"fx_graph_cache": False})
        header.result()
        shares = _shared_out(recorder.kernels, cores)
        sources = ["\n".join(["// at::vec", *(kernel.source for kernel in share)]) for share in shares]
        for number, (share, library) in enumerate(zip(shares, pool.map(compiled, sources), strict=True)):
            shutil.copy(library, path.with_suffix(f".{number}.so"))
            for kernel in share:
                kernel.file, kernel.library = number, ctypes.CDLL(library)
    with torch.no_grad(), recorder:
        outputs = [output.contiguous() for output in run(*inputs)]  # Inductor may give a view for a copy.
    return recorder.steps, outputs


@contextmanager
def _adjusted(recorder: _Recorder) -> Iterator[None]:
    """Inductor, with its kernels bound by `recorder`, and the results of costly functions stored."""

    def stored(lower: Any, *arguments: Any) -> Any:
        result = lower(*arguments)
        result.realize()
        return result

    bind, plain = AsyncCompile.cpp_pybinding, {operation: lowerings[operation] for operation in _COSTLY}
    AsyncCompile.cpp_pybinding = staticmethod(recorder.bind)  # type: ignore[assignment]
    # Its indices are sums of products, on which `simplify` would spend a fifth of the time to no purpose.
    simplify, sympy.simplify = sympy.simplify, sympy.expand
    lowerings.update({operation: partial(stored, lower) for operation, lower in plain.items()})
    try:
        yield
    finally:
        AsyncCompile.cpp_pybinding = bind  # type: ignore[method-assign]
        lowerings.update(plain)
        sympy.simplify = simplify


def _shared_out(kernels: list[Kernel], cores: int) -> list[list[Kernel]]:
    """Into files of about equal length. A short one is not worth a compiler's start."""
    count = min(cores, MOST_FILES, 1 + sum(len(kernel.source) for kernel in kernels) // 50_000)
    shares: list[list[Kernel]] = [[] for _ in range(count)]
    for kernel in sorted(kernels, key=lambda kernel: -len(kernel.source)):
        min(shares, key=lambda share: sum(len(each.source) for each in share)).append(kernel)
    return [share for share in shares if share]
