"""A matrix product for each shape, built with LLVM for this CPU's vectors.

At our sizes, a library spends as long on dispatch and packing as on arithmetic, and MKL leaves AVX-512 unused
on AMD. Knowing the shape, this keeps a tile of the result in registers and does nothing else.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

FLOAT, INDEX, LANE, POINTER = ir.FloatType(), ir.IntType(64), ir.IntType(32), ir.PointerType()
DEPTH = 128  # Rows of the right matrix that are packed at once, so that they stay in the first cache.
Value = Any


class Product(NamedTuple):
    """[rows, depth] @ [depth, columns], with each matrix's strides. The result's rows are contiguous."""

    rows: int
    depth: int
    columns: int
    left: tuple[int, ...]
    right: tuple[int, ...]
    result: int


def define(module: ir.Module, product: Product, lanes: int, registers: int) -> ir.Function:
    """A function of three pointers: left, right and result. The right matrix needs a stride of 1."""
    function = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [POINTER] * 3), module.get_unique_name("product")
    )
    function.linkage = "internal"
    _Writer(function, product, lanes, registers).write()
    return function


class _Writer:
    def __init__(self, function: ir.Function, product: Product, lanes: int, registers: int) -> None:
        self.code, self.product, self.lanes = ir.IRBuilder(function.append_basic_block()), product, lanes
        self.vector = ir.VectorType(FLOAT, lanes)
        # Three quarters of the registers hold sums, and the others what is multiplied.
        self.sums, self.width = registers * 3 // 4, lanes * registers // 8
        self.panel = self.code.alloca(FLOAT, DEPTH * self.width)
        self.panel.align, self.panel.type = 64, POINTER
        module, name = function.module, f"llvm.fmuladd.v{lanes}f32"
        kind = ir.FunctionType(self.vector, [self.vector] * 3)
        self.multiply_add = module.globals.get(name) or ir.Function(module, kind, name)

    def write(self) -> None:
        left, right, result = self.code.function.args
        product = self.product

        def panel(column: Value, width: int, adds: bool, start: Value, depth: int) -> None:
            self.pack(self.at(right, (start, product.right[0]), (column, product.right[1])), depth, width)

            def tile(row: Value, height: int) -> None:
                source = self.at(left, (row, product.left[0]), (start, product.left[1]))
                self.tile(
                    source, self.at(result, (row, product.result), (column, 1)), height, depth, width, adds
                )

            self.blocks(0, product.rows, min(12, self.sums // len(self.parts(width))), tile)

        def strip(column: Value, width: int) -> None:
            panel(column, width, False, 0, min(DEPTH, product.depth))
            self.blocks(DEPTH, product.depth, DEPTH, partial(panel, column, width, True))

        self.blocks(0, product.columns, self.width, strip)
        self.code.ret_void()

    def pack(self, source: Value, depth: int, width: int) -> None:
        """Copy [depth, width] of the right matrix into the panel's rows."""
        down, across = self.product.right

        def copy(step: Value, _: int) -> None:
            for start, size in self.parts(width):
                values = self.load(self.at(source, (step, down), (start, 1)), size)
                self.store(values, self.at(self.panel, (step, self.width), (start, 1)), self.lanes)

        def transpose(step: Value, steps: int) -> None:
            for start, size in self.parts(width):
                square = [
                    self.load(self.at(source, (step, 1), (start + lane, across)), steps)
                    for lane in range(size)
                ]
                square += [ir.Constant(self.vector, None)] * (self.lanes - size)
                half = self.lanes // 2
                for _ in range(half.bit_length()):  # Each perfect shuffle moves one bit from rows to lanes.
                    square = [
                        self.pick(
                            square[row],
                            square[row + half],
                            [first + lane // 2 + lane % 2 * self.lanes for lane in range(self.lanes)],
                        )
                        for row in range(half)
                        for first in (0, half)
                    ]
                for row in range(steps):
                    place = self.at(self.panel, (step, self.width), (row, self.width), (start, 1))
                    self.store(square[row], place, self.lanes)

        self.blocks(0, depth, *((1, copy) if across == 1 else (self.lanes, transpose)))

    def tile(self, left: Value, result: Value, height: int, depth: int, width: int, adds: bool) -> None:
        """Multiply `height` rows by the panel, and write that to the result or add it."""
        code, product, parts = self.code, self.product, self.parts(width)
        places = [
            (self.at(result, (row, product.result), (start, 1)), size)
            for row in range(height)
            for start, size in parts
        ]

        def accumulate(step: Value, sums: Sequence[Value]) -> list[Value]:
            packed = [
                self.load(self.at(self.panel, (step, self.width), (start, 1)), self.lanes)
                for start, _ in parts
            ]
            column, pending, updated = self.at(left, (step, product.left[1])), iter(sums), []
            for row in range(height):
                factor = code.load(
                    self.at(column, (row, product.left[0])), typ=ir.VectorType(FLOAT, 1), align=4
                )
                spread = self.pick(factor, factor, [0] * self.lanes)
                updated += [
                    code.call(self.multiply_add, [spread, values, next(pending)]) for values in packed
                ]
            return updated

        first = [self.load(*place) if adds else ir.Constant(self.vector, None) for place in places]
        for total, place in zip(self.loop(0, depth, 1, accumulate, first), places, strict=True):
            self.store(total, *place)

    def parts(self, width: int) -> list[tuple[int, int]]:
        """The start and size of each vector in a row."""
        return [(start, min(self.lanes, width - start)) for start in range(0, width, self.lanes)]

    def blocks(self, start: int, end: int, size: int, body: Callable[[Value, int], Any]) -> None:
        """`body(start, size)` for each whole block, in a loop, and then for what is left."""
        whole = start + max(0, end - start) // size * size
        if whole > start:
            self.loop(start, whole, size, lambda index, _: body(index, size) or [], [])
        if end > whole:
            body(whole, end - whole)

    def loop(
        self, start: int, end: int, stride: int, body: Callable[..., Any], carried: list[Value]
    ) -> list[Value]:
        code, before = self.code, self.code.block
        code.branch(top := code.append_basic_block())
        code.position_at_end(top)
        firsts = [INDEX(start), *carried]
        index, *values = variables = [code.phi(first.type) for first in firsts]
        lasts = body(index, values)
        following = code.add(index, INDEX(stride))
        for variable, first, last in zip(variables, firsts, [following, *lasts], strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(last, code.block)
        code.cbranch(code.icmp_signed("<", following, INDEX(end)), top, after := code.append_basic_block())
        code.position_at_end(after)
        return lasts

    def at(self, pointer: Value, *offsets: tuple[Value, int]) -> Value:
        for index, stride in offsets:
            offset = INDEX(index * stride) if isinstance(index, int) else self.code.mul(index, INDEX(stride))
            pointer = self.code.gep(pointer, [offset], source_etype=FLOAT)
        return pointer

    def pick(self, first: Value, second: Value, lanes: list[int]) -> Value:
        return self.code.shuffle_vector(first, second, ir.Constant(ir.VectorType(LANE, len(lanes)), lanes))

    def load(self, pointer: Value, size: int) -> Value:
        """`size` numbers, and zeros in the other lanes. It reads no further."""
        values = self.code.load(pointer, typ=ir.VectorType(FLOAT, size), align=4)
        lanes = [min(lane, size) for lane in range(self.lanes)]
        return values if size == self.lanes else self.pick(values, ir.Constant(values.type, None), lanes)

    def store(self, values: Value, pointer: Value, size: int) -> None:
        self.code.store(
            values if size == self.lanes else self.pick(values, values, list(range(size))), pointer, align=4
        )
