"""Recasts a graph's matrix products in the forms that run fastest."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from trl_crl.compiler import graphs
from trl_crl.hardware import has_fast_bf16, has_own_bf16

aten = torch.ops.aten
# From this many multiplications on, a product is worth sharing among torch's threads.
THREADED_PRODUCT = 1 << 22
NARROW = 8  # Fewer columns than this leave a vector's lanes idle.
ROUNDED_SIZE = 32  # In a product with a side below this, rounding the matrices costs more than it saves.
_VIEWS = (aten.view.default, aten._unsafe_view.default)


def _layer(
    left: Tensor, right: Tensor, bias: Tensor | None, rectify: bool, gate: Tensor | None, rounded: bool
) -> Tensor:
    """A product, plus a row of `bias`, through a ReLU, and zero where `gate` is not above 0."""
    if rounded:
        left, right = left.bfloat16().float(), right.bfloat16().float()
    result = left @ right if bias is None else left @ right + bias
    result = result.relu() if rectify else result
    return (result if gate is None else result.masked_fill(gate <= 0, 0)).contiguous()


_LIBRARY = torch.library.Library("trl_crl", "DEF")
_LIBRARY.define(
    "layer(Tensor left, Tensor right, Tensor? bias, bool rectify, Tensor? gate, bool rounded) -> Tensor",
    tags=[torch.Tag.flexible_layout],
)
_LIBRARY.impl("layer", _layer, "CPU")
_LIBRARY.impl("layer", lambda left, right, *_: left.new_empty(*left.shape[:-1], right.shape[-1]), "Meta")
layer = torch.ops.trl_crl.layer.default


def _product(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype == torch.bfloat16 and not has_fast_bf16(left.device):
        # The same numbers as a bf16 unit gives, without the very slow emulation.
        return (left.float() @ right.float()).bfloat16()
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    if depth > 1 and _is_ours(left):
        if rows == 1 and columns >= NARROW:
            return NotImplemented
        if columns < NARROW <= rows and left.stride(-2) == 1:
            return (right.mT @ left.mT).mT.contiguous()
    if min(rows, depth, columns) == 1:
        # As element-wise work it fuses with its neighbours.
        return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)
    return NotImplemented


def _affine(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    # addmm first copies the bias into its output; a separate add fuses with the activation.
    return left @ right + bias if beta == alpha == 1 else NotImplemented


def _column_sums(values: Tensor, dims: Sequence[int] | None, keepdim: bool = False, **options: Any) -> Tensor:
    """A bias's gradient, as a product with ones. Inductor would walk down each column in turn."""
    last = values.ndim - 1
    if options or not dims or last < 1 or not _is_ours(values) or not values.is_contiguous():
        return NotImplemented
    first = last - len(dims)
    if sorted(dim % values.ndim for dim in dims) != list(range(first, last)):
        return NotImplemented
    outer, depth, columns = values.shape[:first], math.prod(values.shape[first:last]), values.shape[last]
    if columns < NARROW or depth < 2 * NARROW or not 0 < math.prod(outer) < 2 * NARROW:
        return NotImplemented
    sums = torch.bmm(values.new_ones(math.prod(outer), 1, depth), values.view(-1, depth, columns))
    return sums.view(*outer, *[1] * (len(dims) * keepdim), columns)


def _batch_norm(values: Tensor, weight: Any, bias: Any, mean: Tensor | None, *others: Any) -> Any:
    """The same operation, under the name that declares its writes to the running statistics."""
    if mean is None:
        return NotImplemented
    return aten._native_batch_norm_legit.default(values, weight, bias, mean, *others)


def _is_ours(tensor: Tensor) -> bool:
    widened = tensor.dtype == torch.bfloat16 and _rounds_products()
    return tensor.device.type == "cpu" and (tensor.dtype == torch.float32 or widened)


def _rounds_products() -> bool:
    return has_own_bf16(torch.get_num_threads())


# What the tracer records in place of an operation, unless the rule returns NotImplemented.
RULES: dict[Any, Any] = {
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _affine,
    aten.sum.dim_IntList: _column_sums,
    aten.native_batch_norm.default: _batch_norm,
}


def fuse(graph: fx.Graph) -> None:
    """Make each float32 product on the CPU a `layer`, which takes over what it can of the work after it."""
    widened = graphs.widen(graph) if _rounds_products() else set()
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.bmm.default) and _suits(node):
            depth = node.args[0].meta["shape"][-1]
            pays = depth % 2 == 0 and min(depth, *node.meta["shape"][-2:]) >= ROUNDED_SIZE
            _fuse(graph, node, node in widened and pays)
    graphs.drop_dead_code(graph)


def _suits(product: Any) -> bool:
    work = product.meta["shape"].numel() * product.args[0].meta["shape"][-1]
    alone = torch.get_num_threads() == 1 or work < THREADED_PRODUCT
    kind = product.meta["dtype"], product.meta["device"].type
    return kind == (torch.float32, "cpu") and work > 0 and alone


def _fuse(graph: fx.Graph, product: Any, rounded: bool) -> None:
    shape, (left, right) = list(product.meta["shape"]), product.args
    end, bias, rectify, gate = product, None, False, None
    if shape[-2] >= NARROW and (copy := _transposed_copy(product)):
        # A weight's gradient. Swapping the operands writes it the right way round at once.
        with graph.inserting_before(product):
            left, right = (graph.call_function(aten.transpose.int, (part, -1, -2)) for part in (right, left))
        end = copy
    else:
        while (user := _next(end)) and user.args[0] is end and not user.kwargs and not (rectify or gate):
            if user.target is aten.add.Tensor and not bias and _is_row(user.args[1], end, shape):
                bias = user.args[1]
            elif user.target is aten.relu.default:
                rectify = True
            elif user.target is aten.threshold_backward.default and _is_gate(user, end):
                gate = user.args[1]
            elif user.target not in _VIEWS:
                break
            end = user
    with graph.inserting_before(end):
        bias = bias and graph.call_function(aten.reshape.default, (bias, [*shape[:-2], 1, shape[-1]]))
        gate = gate and graph.call_function(aten.reshape.default, (gate, shape))
        fused = graph.call_function(layer, (left, right, bias, rectify, gate, rounded))
        result = graph.call_function(aten.view.default, (fused, list(end.meta["shape"])))
    result.meta.update(end.meta)
    end.replace_all_uses_with(result)


def _next(node: fx.Node) -> Any:
    """Its only user, past any cast that `widen` left idle, if nothing is changed in place before that."""
    if len(node.users) != 1:
        return None
    (user,) = node.users
    idle = user.target is aten._to_copy.default and user.meta == node.meta
    while (node := node.next) is not user:
        if graphs.writes(node):
            return None
    return _next(user) if idle and _next(user) else user


def _transposed_copy(product: fx.Node) -> fx.Node | None:
    """The contiguous copy of its transpose, if that is all that it is used for."""
    if (
        not (turned := _next(product))
        or not (copy := _next(turned))
        or turned.target is not aten.transpose.int
    ):
        return None
    count = len(turned.meta["shape"])
    swaps = {dim % count for dim in turned.args[1:]} == {count - 2, count - 1}
    copies = copy.target is aten.clone.default and copy.kwargs == {"memory_format": torch.contiguous_format}
    return copy if swaps and copies else None


def _is_row(addend: Any, values: fx.Node, shape: list[int]) -> bool:
    """Whether adding it to `values`, a view of a product of `shape`, adds one row to each matrix."""
    if not isinstance(addend, fx.Node) or addend is values or addend.meta["dtype"] != torch.float32:
        return False
    own, whole = list(addend.meta["shape"]), list(values.meta["shape"])
    matrices = [size for size in shape[:-2] if size > 1]
    row = [*matrices, *[1] * (len(whole) - len(matrices) - 1), shape[-1]]
    kept = whole[-1] == shape[-1] and whole[: len(matrices)] == matrices
    return kept and len(row) == len(whole) and [1] * (len(whole) - len(own)) + own == row


def _is_gate(node: Any, values: fx.Node) -> bool:
    _, gate, threshold = node.args
    return threshold == 0 and gate is not values and gate.meta == values.meta
