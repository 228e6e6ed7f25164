"""Loads a library that `program` built, and runs it."""

import ctypes
import functools
import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


class Replay:
    """Calls the library at `path` on the `captured` tensors, which it keeps alive, and on a call's inputs."""

    def __init__(self, path: Path, captured: list[Tensor]) -> None:
        plan = json.loads(path.with_suffix(".json").read_bytes())
        constants = [torch.tensor(list(bytes.fromhex(text)), dtype=torch.uint8) for text in plan["constants"]]
        self._blocks = [torch.zeros(plan["arena"], dtype=torch.uint8), *captured, *constants]
        library = functools.cache(lambda suffix: ctypes.CDLL(str(path.with_suffix(suffix))))
        kernels = [
            ctypes.cast(library(f".{file}.so")[name], ctypes.c_void_p) for file, name in plan["kernels"]
        ]
        fixed = [*(block.data_ptr() for block in self._blocks), *kernels]
        self._table = (ctypes.c_void_p * (len(fixed) + plan["inputs"] + len(plan["outputs"])))(*fixed)
        self._given = slice(len(fixed), None)
        self._outputs = [(shape, self._value(dtype)) for shape, dtype in plan["outputs"]]
        native = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)
        self._stages = [
            functools.partial(native((stage, library(".so"))), ctypes.addressof(self._table))
            if isinstance(stage, str)
            else self._operation(*stage)
            for stage in plan["stages"]
        ]
        self._lock = threading.Lock()  # There is one arena.

    def __call__(self, inputs: list[Tensor], rows: int | None = None, block: int = 0) -> list[Tensor]:
        """Its outputs for contiguous `inputs`.

        With `rows`, both have that many. Each is a call of its own or, if it was built for a `block` of rows,
        part of one.
        """
        leading, skipped, size = [] if rows is None else [rows], 1 if block else 0, block or 1
        outputs = [
            torch.empty(leading + shape[skipped:], dtype=dtype, device="cpu")
            for shape, dtype in self._outputs
        ]
        total = 1 if rows is None else rows
        with self._lock:
            self._table[self._given] = [tensor.data_ptr() for tensor in inputs + outputs]
            for start in range(0, total, size):
                for stage in self._stages:
                    stage(start, min(size, total - start), size)
        return outputs

    def _operation(self, name: str, arguments: Any, options: Any, results: Any) -> Callable[..., None]:
        function: Any = functools.reduce(getattr, name.split("."), torch.ops)
        arguments, options, results = self._value(arguments), dict(self._value(options)), self._value(results)

        def run(*_: int) -> None:
            made = function(*arguments, **options)
            for place, value in zip(results, made if isinstance(made, list | tuple) else [made], strict=True):
                if place is not None:
                    place.copy_(value)

        return run

    def _value(self, plain: Any) -> Any:
        if isinstance(plain, list):
            return list(map(self._value, plain))
        if not isinstance(plain, dict):
            return plain
        if "torch" in plain:
            return getattr(torch, plain["torch"])
        block, offset, dtype, shape, strides = self._value(plain["tensor"])
        storage = self._blocks[block].untyped_storage()
        return torch.empty(0, dtype=dtype).set_(storage, offset // dtype.itemsize, shape, strides)
