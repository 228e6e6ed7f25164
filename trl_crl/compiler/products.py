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
ROWS = 384  # Rows of the left one that meet every panel in turn, so that they stay in the second.
PADDING = 16  # Lines of a matrix that are a power of two apart would evict each other from the cache.
Value = Any


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = _BFloat()


class Product(NamedTuple):
    """[rows, depth] @ [depth, columns], with each matrix's strides. The result is contiguous.

    It may then add a row, go through a ReLU, and be zeroed where a gate with that row stride is not above 0.
    If `rounded`, it rounds both matrices to bf16, which needs AVX-512's bf16 units, an even depth, and a
    stride of 1 in the left one too.
    """

    rows: int
    depth: int
    columns: int
    left: tuple[int, ...]
    right: tuple[int, ...]
    biased: bool
    rectified: bool
    gate: int | None
    rounded: bool = False

    @property
    def scratch(self) -> int:
        """Enough bytes for the rounded matrices."""
        return 4 * (self.rows + self.columns + 2 * PADDING) * (self.depth // 2 + PADDING) * self.rounded


def define(module: ir.Module, product: Product, lanes: int, registers: int) -> ir.Function:
    """A function of pointers: left, right, result, bias, gate and scratch. Right needs a stride of 1."""
    function = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [POINTER] * 6), module.get_unique_name("product")
    )
    function.linkage = "internal"
    _Writer(function, product, lanes, registers).write()
    return function


class _Writer:
    def __init__(self, function: ir.Function, product: Product, lanes: int, registers: int) -> None:
        self.code, self.product, self.lanes = ir.IRBuilder(function.append_basic_block()), product, lanes
        self.vector = self.factors = ir.VectorType(FLOAT, lanes)
        self.left, self.right, self.result, self.bias, self.gate, scratch = function.args
        name = f"llvm.fmuladd.v{lanes}f32"
        if product.rounded:
            self.factors, name = ir.VectorType(BFLOAT, 2 * lanes), "llvm.x86.avx512bf16.dpbf16ps.512"
            self.round(scratch)
        # Three quarters of the registers hold sums, and the others what is multiplied.
        self.sums, self.width = registers * 3 // 4, lanes * registers // 8
        # A few rows use the right matrix only once, and so read it where it lies.
        self.packs = product.rows > self.sums // 2 or product.right[1] != 1
        if not self.packs:
            self.width = lanes * min(8, self.sums // product.rows)
        self.panel = self.code.alloca(FLOAT, DEPTH * self.width)
        self.panel.align, self.panel.type = 64, POINTER
        kind = ir.FunctionType(self.vector, self.operands(self.factors, self.factors, self.vector))
        self.multiply_add = function.module.globals.get(name) or ir.Function(function.module, kind, name)

    def operands(self, first: Any, second: Any, total: Any) -> list[Any]:
        return [total, first, second] if self.product.rounded else [first, second, total]

    def round(self, scratch: Value) -> None:
        """Go on with a product of half the depth, in which each entry is a pair of bf16 numbers."""
        rows, depth, columns, left, right = self.product[:5]
        later = self.at(scratch, (rows + PADDING, depth // 2 + PADDING))
        left, right = (
            self.pair(self.left, scratch, rows, *left),
            self.pair(self.right, later, columns, *right[::-1]),
        )
        self.product = self.product._replace(depth=depth // 2, left=left, right=right[::-1])
        self.left, self.right = scratch, later

    def pair(self, source: Value, target: Value, count: int, across: int, along: int) -> tuple[int, int]:
        """Join the two halves of the depth of `count` lines. Returns the target's `across` and `along`."""
        code, lanes, half = self.code, self.lanes, self.product.depth // 2
        lines, length, stride = (count, half, across) if along == 1 else (half, count, along)
        pitch = length + PADDING

        def join(line: Value, start: Value, size: int) -> None:
            halves = (
                self.load(self.at(source, (line, stride), (start, 1), (k, along)), size) for k in (0, half)
            )
            rounded = (code.fptrunc(values, ir.VectorType(BFLOAT, lanes)) for values in halves)
            pairs = self.pick(*rounded, [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)])  # type: ignore[call-arg]
            self.store(code.bitcast(pairs, self.vector), self.at(target, (line, pitch), (start, 1)), size)

        self.blocks(0, lines, 1, lambda line, _: self.blocks(0, length, lanes, partial(join, line)))
        return (pitch, 1) if along == 1 else (1, pitch)

    def write(self) -> None:
        rows, depth = self.product.rows, self.product.depth

        def band(step: Value, steps: int, first: bool = False, last: bool = False) -> None:
            def block(top: Value, height: int) -> None:
                self.blocks(
                    0,
                    self.product.columns,
                    self.width,
                    lambda column, width: self.strip(
                        (top, step, column), (height, steps, width), first, last
                    ),
                )

            self.blocks(0, rows, rows if rows < 1.5 * ROWS else ROWS, block)

        final = (depth - 1) // DEPTH * DEPTH
        if final:
            band(0, DEPTH, first=True)
            self.blocks(DEPTH, final, DEPTH, band)
        band(final, depth - final, first=not final, last=True)
        self.code.ret_void()

    def strip(self, corner: Sequence[Value], sizes: Sequence[int], first: bool, last: bool) -> None:
        """One panel's share of the result. Both `corner` and `sizes` go by rows, depth and columns."""
        (top, step, column), (rows, depth, width), product = corner, sizes, self.product
        left, right, result, bias, gate = self.left, self.right, self.result, self.bias, self.gate
        source = self.at(right, (step, product.right[0]), (column, product.right[1]))
        if self.packs:
            self.pack(source, depth, width)

        def tile(row: Value, height: int) -> None:
            def places(matrix: Value, stride: int) -> list[tuple[Value, int]]:
                corner = self.at(matrix, (top, stride), (row, stride), (column, 1))
                return [
                    (self.at(corner, (line, stride), (start, 1)), size)
                    for line in range(height)
                    for start, size in self.parts(width)
                ]

            zero, targets = ir.Constant(self.vector, None), places(result, product.columns)
            begun = targets if not first else places(bias, 0) if product.biased else None
            sums = [self.load(*place) for place in begun] if begun else [zero] * len(targets)
            factors = self.at(left, (top, product.left[0]), (row, product.left[0]), (step, product.left[1]))
            sums = self.tile(factors, source, sums, height, depth, width)
            if last and (product.rectified or product.gate is not None):
                gates = (
                    sums if product.gate is None else [self.load(*at) for at in places(gate, product.gate)]
                )
                # As in torch, a NaN passes.
                shut = (self.code.fcmp_ordered("<=", value, zero) for value in gates)
                sums = [self.code.select(off, zero, total) for off, total in zip(shut, sums, strict=True)]
            for total, place in zip(sums, targets, strict=True):
                self.store(total, *place)

        # A last tile of a row or two would wait on its few sums, so it shares with the one before.
        height = min(12, self.sums // len(self.parts(width)))
        ending = height + rows % height if rows > height and 0 < rows % height <= height // 2 else 0
        self.blocks(0, rows - ending, height, tile)
        self.blocks(rows - ending, rows, max(1, -(-ending // 2)), tile)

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

    def tile(
        self, left: Value, right: Value, sums: list[Value], height: int, depth: int, width: int
    ) -> list[Value]:
        """`sums`, plus `height` rows times the panel."""
        code, product = self.code, self.product
        panel, stride = (self.panel, self.width) if self.packs else (right, product.right[0])

        def accumulate(step: Value, sums: Sequence[Value]) -> list[Value]:
            packed = [
                self.load(self.at(panel, (step, stride), (start, 1)), self.lanes if self.packs else size)
                for start, size in self.parts(width)
            ]
            packed = [code.bitcast(values, self.factors) for values in packed]
            column, pending, updated = self.at(left, (step, product.left[1])), iter(sums), []
            for row in range(height):
                factor = code.load(
                    self.at(column, (row, product.left[0])), typ=ir.VectorType(FLOAT, 1), align=4
                )
                spread = code.bitcast(self.pick(factor, factor, [0] * self.lanes), self.factors)
                updated += [
                    code.call(self.multiply_add, self.operands(spread, values, next(pending)))
                    for values in packed
                ]
            return updated

        return self.loop(0, depth, 1, accumulate, sums)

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
