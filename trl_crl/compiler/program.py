"""Turns a recording into a library that makes the same calls, on memory laid out beforehand.

The library has a function for each stretch of steps between those that only torch can make. Each takes a
table of addresses (memory, kernels, inputs, outputs), which `Replay` fills, and which rows of the inputs and
outputs to work on: the first, their count, and the count that it was built for.
"""

import ctypes
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from llvmlite import binding, ir
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from trl_crl.compiler import cache, products
from trl_crl.compiler.layers import layer
from trl_crl.compiler.products import INDEX, POINTER, Product
from trl_crl.compiler.recording import Kernel, Step, record

aten = torch.ops.aten
ALIGNMENT = 64
_TYPES = {
    ctypes.c_void_p: POINTER,
    ctypes.c_int64: INDEX,
    ctypes.c_float: ir.FloatType(),
    ctypes.c_double: ir.DoubleType(),
}


def build(
    graph: fx.GraphModule, captured: list[Tensor], inputs: list[Tensor], draws: int, path: Path
) -> None:
    """Write the library at `path`, with the kernels and the plan. The first `draws` outputs are dropped."""
    captured, inputs = ([tensor.detach().clone() for tensor in group] for group in (captured, inputs))
    steps, outputs = record(graph, captured + inputs, path)
    outputs = outputs[draws:]
    memory = _Memory(steps, captured, inputs, outputs)
    kernels = list(dict.fromkeys(step.function for step in steps if isinstance(step.function, Kernel)))
    program = _Program(memory, kernels)
    for number, tensor in enumerate(inputs):
        program.read(number, tensor)
    for step in steps:
        program.add(step)
    for number, tensor in enumerate(outputs, len(inputs)):
        program.write(number, tensor)
    program.link(path)
    plan = {
        "arena": memory.size + program.scratch,
        "constants": [bytes(storage.tolist()).hex() for storage in memory.constants],
        "kernels": [(kernel.file, kernel.name) for kernel in kernels],
        "inputs": len(inputs),
        "outputs": [(tensor.shape, _plain(tensor.dtype, memory)) for tensor in outputs],
        "stages": program.stages,
    }
    path.with_suffix(".json").write_text(json.dumps(plan))


def _home(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Memory:
    """Block 0 is an arena, in which buffers take turns. Then come the captured tensors, and the constants."""

    def __init__(
        self, steps: Sequence[Step], captured: list[Tensor], inputs: list[Tensor], outputs: list[Tensor]
    ) -> None:
        uses = [
            inputs,
            *(tree_leaves((step.arguments, step.options, step.results)) for step in steps),
            outputs,
        ]
        storages = {}
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for time, values in enumerate(uses):
            for tensor in (value for value in values if isinstance(value, Tensor)):
                storages[home := _home(tensor)] = tensor.untyped_storage()
                first[home], last[home] = first.get(home, time), time
        self._places = {_home(tensor): (block, 0) for block, tensor in enumerate(captured, 1)}
        written = {_home(tensor) for group in (inputs, *(step.written for step in steps)) for tensor in group}
        self.constants, self.size = [], ALIGNMENT
        live: list[tuple[int, int, int]] = []  # Start, end, and the last step that uses it.
        for home, storage in storages.items():
            if home in self._places:
                continue
            if home not in written:
                self.constants.append(storage)
                self._places[home] = len(captured) + len(self.constants), 0
                continue
            live = sorted(span for span in live if span[2] >= first[home])
            start, size = 0, -(-storage.nbytes() // ALIGNMENT) * ALIGNMENT
            for taken, end, _ in live:
                if taken - start >= size:
                    break
                start = end
            live.append((start, start + size, last[home]))
            self._places[home], self.size = (0, start), max(self.size, start + size)
        self.blocks = 1 + len(captured) + len(self.constants)

    def place(self, tensor: Tensor) -> tuple[int, int]:
        """Its block, and its offset in bytes."""
        block, start = self._places[_home(tensor)]
        return block, start + int(tensor.storage_offset()) * tensor.element_size()


class _Program:
    def __init__(self, memory: _Memory, kernels: list[Kernel]) -> None:
        self._memory, self._kernels, self._module = memory, kernels, ir.Module()
        self._products: dict[Product, ir.Function] = {}
        self._features = binding.get_host_cpu_features()
        self._code: Any = None
        self.scratch = 0  # Bytes after the arena's buffers, which each product may use.
        self.stages: list[Any] = []  # The names of functions, and the operations between them.

    def add(self, step: Step) -> None:
        function, arguments = step.function, step.arguments
        if isinstance(function, Kernel):
            types = [_TYPES[kind] for kind in function.types()]
            values = [
                self.address(value) if kind is POINTER else kind(value)
                for value, kind in zip(arguments, types, strict=True)
            ]
            pointer = self._entry(self._memory.blocks + self._kernels.index(function))
            pointer.type = ir.FunctionType(ir.VoidType(), types).as_pointer()
            self._code.call(pointer, values)
        elif function is layer and _suits(*arguments):
            left, right, bias, rectify, gate, rounded = arguments
            (result,) = step.written
            for matrix in range(len(result)) if result.ndim == 3 else [...]:
                parts = [None if part is None else part[matrix] for part in (left, right, result, bias, gate)]
                self._multiply(parts, rectify, rounded)
        elif function in (aten.copy_.default, aten.clone.default) and _alike(
            step.written[0], source := arguments[-1]
        ):
            self._libc("memmove", self.address(step.written[0]), self.address(source), INDEX(source.nbytes))
        else:
            self._end()
            plain = _plain([arguments, list(step.options.items()), step.results], self._memory)
            self.stages.append([str(function), *plain])

    def address(self, tensor: Tensor) -> Any:
        block, offset = self._memory.place(tensor)
        return self._shifted(self._entry(block), INDEX(offset))

    def read(self, number: int, tensor: Tensor) -> None:
        """Copy this call's rows of input `number` to `tensor`, and fill any others with zeros."""
        (source, size), target = self._rows(number, tensor), self.address(tensor)
        self._libc("memmove", target, source, size)
        rest = self._code.sub(INDEX(tensor.nbytes), size)
        self._libc("memset", self._shifted(target, size), products.LANE(0), rest)

    def write(self, number: int, tensor: Tensor) -> None:
        target, size = self._rows(number, tensor)
        self._libc("memmove", target, self.address(tensor), size)

    def link(self, path: Path) -> None:
        self._end()
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(
            binding.get_host_cpu_name(), self._features.flatten(), reloc="pic", codemodel="small"
        )
        self._module.triple = machine.triple
        (code := path.with_suffix(".o")).write_bytes(
            machine.emit_object(binding.parse_assembly(str(self._module)))
        )
        subprocess.run([cache.cpp_compiler()[0], "-shared", code, "-o", path], check=True)
        code.unlink()

    def _rows(self, number: int, like: Tensor) -> tuple[Any, Any]:
        """Where this call's rows of input or output `number` are, and their size."""
        first, code = self._entry(self._memory.blocks + len(self._kernels) + number), self._code
        _, start, count, block = code.function.args
        size = code.udiv(INDEX(like.nbytes), block)
        return self._shifted(first, code.mul(start, size)), code.mul(count, size)

    def _libc(self, name: str, *arguments: Any) -> None:
        kind = ir.FunctionType(POINTER, [argument.type for argument in arguments])
        self._code.call(self._module.globals.get(name) or ir.Function(self._module, kind, name), arguments)

    def _multiply(self, matrices: list[Any], rectify: bool, rounded: bool) -> None:
        left, right, _, bias, gate = matrices
        sizes = *left.shape, right.shape[1], left.stride(), right.stride()
        gate_stride, rounded = None if gate is None else gate.stride(0), rounded and 1 in left.stride()
        product = Product(*sizes, bias is not None, rectify, gate_stride, rounded)  # type: ignore[call-arg, arg-type]
        self.scratch = max(self.scratch, product.scratch)
        if product not in self._products:
            has = self._features.get
            vectors = (
                (16, 32) if has("avx512f") else (8, 16) if has("avx") else (4, 16 if has("sse2") else 32)
            )
            self._products[product] = products.define(self._module, product, *vectors)
        addresses = [POINTER(None) if matrix is None else self.address(matrix) for matrix in matrices]
        scratch = self._shifted(self._entry(0), INDEX(self._memory.size))
        self._code.call(self._products[product], [*addresses, scratch])

    def _entry(self, number: int) -> Any:
        if self._code is None:
            self.stages.append(name := f"stage_{len(self.stages)}")
            function = ir.Function(
                self._module, ir.FunctionType(ir.VoidType(), [POINTER, *[INDEX] * 3]), name
            )
            self._code = ir.IRBuilder(function.append_basic_block())
        place = self._code.gep(self._code.function.args[0], [INDEX(number)], source_etype=POINTER)
        return self._code.load(place, typ=POINTER)

    def _shifted(self, pointer: Any, offset: Any) -> Any:
        return self._code.gep(pointer, [offset], source_etype=ir.IntType(8))

    def _end(self) -> None:
        if self._code is not None:
            self._code.ret_void()
        self._code = None


def _suits(
    left: Tensor, right: Tensor, bias: Tensor | None, rectify: bool, gate: Tensor | None, _: bool
) -> bool:
    """Whether `products` can read them."""
    return 1 in right.stride()[-2:] and all(part is None or part.stride(-1) == 1 for part in (bias, gate))


def _alike(target: Tensor, source: Any) -> bool:
    same = isinstance(source, Tensor) and (target.shape, target.dtype) == (source.shape, source.dtype)
    return same and target.is_contiguous() and source.is_contiguous()


def _plain(value: Any, memory: _Memory) -> Any:
    """An operation's argument as JSON."""
    if isinstance(value, Tensor):
        return {"tensor": [*memory.place(value), _plain(value.dtype, memory), value.shape, value.stride()]}
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, list | tuple):
        return [_plain(part, memory) for part in value]
    return str(value) if isinstance(value, torch.device) else value
