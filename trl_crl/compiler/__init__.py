"""Turns a tensor function, backward pass and in-place updates included, into one native call.

This is the only package that uses private torch APIs. It imports them when it first builds a function, so
that a run with `compile=false` does not depend on them.
"""

import contextvars
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from trl_crl.compiler import cache, cuda
from trl_crl.compiler.cache import cache_dir
from trl_crl.compiler.replay import Replay
from trl_crl.errors import RunError
from trl_crl.randomness import seeded

__all__ = ["Compiled", "cache_dir", "can_compile", "gradient_hooks", "mapped", "scan"]

Tensors = Sequence[Tensor]
Run = Callable[[list[Tensor]], Tensors]
log = logging.getLogger(__name__)

# The first tested release and the first untested one, as in pyproject.toml.
TORCH_RANGE = (2, 16), (2, 17)
# What `scan` does in place of a Python loop, while a function is traced.
_loop = contextvars.ContextVar[Callable[..., list[Tensor]] | None]("loop", default=None)


@functools.cache
def can_compile() -> bool:
    """Whether torch is a tested release and a C++ compiler is installed. Says so, once, if not."""
    first, untested = TORCH_RANGE
    if not first <= tuple(map(int, torch.__version__.split(".")[:2])) < untested:
        log.warning(
            "Compiling needs torch>=%d.%d,<%d.%d, not %s: running uncompiled, which is slower.",
            *(*first, *untested, torch.__version__),
        )
        return False
    name, path = cache.cpp_compiler()
    if path is None:
        log.warning("No C++ compiler (%s) found: running uncompiled, which is slower.", name)
    return path is not None


def gradient_hooks(parameter: Tensor) -> list[int]:
    """The id of each hook that it has from `register_hook`."""
    return list(parameter._backward_hooks or ())


def scan(step: Callable[..., Tensors], carry: Tensor, inputs: Tensors, constants: Tensors) -> list[Tensor]:
    """Run `carry, *outputs = step(carry, *inputs[t], *constants)` over time; return the stacked outputs.

    Compiled for the CPU it stays a loop, so compile time does not grow with its length. `step` must
    not need gradients, and must return tensors that share no memory.
    """
    return (_loop.get() or _unroll)(step, carry, inputs, constants)


def _unroll(step: Callable[..., Tensors], carry: Tensor, inputs: Tensors, constants: Tensors) -> list[Tensor]:
    history = []
    for slices in zip(*inputs, strict=True):
        carry, *outputs = step(carry, *slices, *constants)
        history.append(outputs)
    return [torch.stack(column) for column in zip(*history, strict=True)]


class Compiled:
    """`function`, traced once for each shape of its arguments and from then on run as native code.

    Tensors that the function closes over, such as parameters, stay live: change them in place, inside it or
    outside, and the next call sees it. It may draw from torch's global generator. Its Python runs only while
    it is traced, so reading a tensor's value into Python, as a branch does, is a `RunError`.
    """

    def __init__(self, function: Callable[..., Tensors]) -> None:
        self._function = function
        self._builds: dict[tuple[Any, ...], Run] = {}
        self._parameters: list[Tensor] = []
        self._addresses: list[int] = []

    def __call__(self, *arguments: Tensor) -> Tensors:
        inputs = [argument.contiguous() for argument in arguments]
        return self._built(inputs)(inputs)

    def map(self, *columns: Tensor) -> Tensors:
        """Call it on each row of `columns` in turn, and stack each of its outputs."""
        inputs = [column.contiguous() for column in columns]
        run = self._built([column[0] for column in inputs])
        return (
            run(inputs, len(inputs[0]))
            if isinstance(run, Replay)
            else mapped(lambda *row: run(list(row)), inputs)
        )

    def in_blocks(self, size: int, *arguments: Tensor) -> Tensors:
        """For a function that treats each row on its own: any number of rows, from one build for `size`."""
        if not arguments[0].is_cpu:
            return self(*arguments)
        inputs = [argument.contiguous() for argument in arguments]
        run: Any = self._built(inputs, size)
        return run(inputs, len(inputs[0]), size)

    def _built(self, inputs: list[Tensor], rows: int = 0) -> Run:
        # Native code does not check its inputs, so each layout of them gets its own.
        skipped = 1 if rows else 0
        layout = rows, *[(tensor.shape[skipped:], tensor.dtype, tensor.device) for tensor in inputs]
        if list(map(Tensor.data_ptr, self._parameters)) != self._addresses:
            self._builds, self._parameters, self._addresses = {}, [], []
        run = self._builds.get(layout)
        if run is None:
            if rows:
                inputs = [tensor[torch.arange(rows) % len(tensor)] for tensor in inputs]
            with seeded(0):  # Building draws numbers too, and must leave the generators as they were.
                run = self._builds[layout] = self._build(inputs)
        return run

    def __getstate__(self) -> dict[str, Any]:
        # A copy must trace again, against its own tensors.
        return {**self.__dict__, "_builds": {}, "_parameters": [], "_addresses": []}

    def _build(self, inputs: list[Tensor]) -> Run:
        from trl_crl.compiler import inductor

        inputs = [tensor.clone() for tensor in inputs]
        graph, captured, parameters, draws = _trace(self._function, inputs)
        # Parameters can be given new memory, as by `Module.to`, which the native code would not follow.
        self._parameters += parameters
        self._addresses += map(Tensor.data_ptr, parameters)
        tensors = captured + inputs
        device = _device(tensors)

        def native(load: Callable[[Path], Run]) -> Run:
            key = inductor.identity(graph, tensors, device)
            library = cache.library(key, lambda path: _compile(graph, captured, inputs, draws, path))
            try:
                return load(library)
            except (RuntimeError, OSError) as error:
                cause = str(error).partition("\n")[0]
                raise RunError(
                    f"Cannot load {library} ({cause}). Set TRL_CRL_CACHE elsewhere, or compile=false."
                ) from error

        if device.type == "cpu":
            return native(lambda library: Replay(library, captured))
        with torch.cuda.device(device):
            has_toolkit = cuda.has_toolkit()
            run = (
                native(lambda library: inductor.load(library, device))
                if has_toolkit
                else lambda all: graph(*all)
            )
            return cuda.Replay(lambda arguments: run(captured + arguments)[draws:], inputs, captured)


def mapped(function: Callable[..., Tensors], columns: Tensors) -> Tensors:
    """What `Compiled.map` gives, for any function."""
    results = [function(*row) for row in zip(*columns, strict=True)]
    return [torch.stack(outputs) for outputs in zip(*results, strict=True)]


def _device(tensors: list[Tensor]) -> torch.device:
    # Work on a GPU may also read scalars from the CPU.
    return next((tensor.device for tensor in tensors if tensor.is_cuda), torch.device("cpu"))


def _trace(function: Callable[..., Tensors], inputs: list[Tensor]) -> Any:
    from trl_crl.compiler import tracing

    token = _loop.set(functools.partial(tracing.record_loop, _unroll))
    try:
        return tracing.trace(function, inputs)
    finally:
        _loop.reset(token)


def _compile(
    graph: fx.GraphModule, captured: list[Tensor], inputs: list[Tensor], draws: int, path: Path
) -> None:
    from trl_crl.compiler import inductor, program

    log.info("Compiling a graph of %d operations; later runs reuse it.", len(graph.graph.nodes))
    try:
        if _device(captured + inputs).type == "cpu":
            program.build(graph, captured, inputs, draws, path)
        else:
            inductor.compile_library(graph, captured + inputs, path)
    except Exception as error:
        lines = f"{type(error).__name__}: {error}".splitlines()
        cause = next((line for line in lines if "error:" in line), lines[0])
        raise RunError(f"Compiling failed ({cause}). compile=false trains without it.") from error
