"""Replays a function's kernels as one CUDA graph."""

import functools
import importlib.util
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

log = logging.getLogger(__name__)


@functools.cache
def has_toolkit() -> bool:
    """Whether Inductor has what it needs to build for a GPU. Says so, once, if not."""
    from torch.utils.cpp_extension import CUDA_HOME

    headers = ("include/cuda.h", "targets/*/include/cuda.h")
    if not CUDA_HOME or not any(any(Path(CUDA_HOME).glob(header)) for header in headers):
        missing = "CUDA toolkit (set CUDA_HOME)"
    elif importlib.util.find_spec("triton") is None:
        missing = "Triton"
    else:
        return True
    log.warning("No %s found: replaying CUDA graphs of uncompiled kernels, which is slower.", missing)
    return False


class Replay:
    """`run`, recorded on the current device. It may change `captured`, and `inputs` become its own."""

    def __init__(
        self, run: Callable[[list[Tensor]], Sequence[Tensor]], inputs: list[Tensor], captured: list[Tensor]
    ) -> None:
        # The graph holds only addresses, so the kernels and tensors behind them must live as long as it does.
        self._run, self._inputs = run, inputs
        before = [tensor.clone() for tensor in captured]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.no_grad():
            with torch.cuda.stream(stream):
                run(inputs)  # Loads kernels and workspaces, which capture cannot do.
            torch.cuda.current_stream().wait_stream(stream)
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=stream):
                self._outputs = run(inputs)
        for tensor, value in zip(captured, before, strict=True):
            tensor.copy_(value)

    @torch.no_grad()
    def __call__(self, arguments: list[Tensor]) -> list[Tensor]:
        if arguments:
            torch._foreach_copy_(self._inputs, arguments)
        self._graph.replay()
        return [output.clone() for output in self._outputs]
