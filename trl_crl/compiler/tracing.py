"""Records what a function does as a graph of torch's operations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._guards import TracingContext, tracing
from torch._higher_order_ops.scan import scan_op
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import proxy_tensor

from trl_crl.compiler import graphs, guards
from trl_crl.errors import RunError
from trl_crl.hardware import has_fast_bf16

Tensors = Sequence[Tensor]
Function = Callable[..., Tensors]
aten = torch.ops.aten

# Earlier releases cannot write C++ for a loop that fills a buffer, so there it is unrolled.
_COMPILES_LOOPS = torch.__version__ >= "2.14"


def trace(function: Function, inputs: list[Tensor]) -> fx.GraphModule:
    """The graph of `function`, whose tensors are left as they were."""
    try:
        with guards.Undo():
            return _record(functools.partial(guards.call, function), inputs)
    except guards.Untraceable as error:
        failure, cause = error, str(error)
    except Exception as error:
        failure, cause = error, f"{type(error).__name__}: {error}".splitlines()[0]  # type: ignore[assignment]
    with guards.Undo():
        function(*inputs)  # If it also fails uncompiled, that is the error to show.
    place = guards.culprit(failure, function)
    raise RunError(f"{place} cannot be compiled: {cause}.\ncompile=false runs it.") from failure


def _record(function: Function, inputs: list[Tensor]) -> fx.GraphModule:
    rules: Any = {
        aten.mm.default: _product,
        aten.bmm.default: _product,
        aten.addmm.default: _affine,
        aten.native_batch_norm.default: _batch_norm,
    }
    # Without a shared fake mode, tracing builds a new one for every operation.
    with tracing(TracingContext(FakeTensorMode())):
        graph = proxy_tensor.make_fx(
            lambda *tensors: tuple(output.contiguous() for output in function(*tensors)), rules
        )(*inputs)
    graphs.drop_idle_views(graph.graph)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def record_loop(
    unroll: Callable[..., list[Tensor]], step: Function, carry: Tensor, inputs: Tensors, constants: Tensors
) -> list[Tensor]:
    """Add one loop node to the trace. `scan_op` can do so itself only when the tensors are fake."""
    mode = proxy_tensor.get_proxy_mode()
    if mode is None or not _COMPILES_LOOPS or carry.device.type != "cpu":
        return unroll(step, carry, inputs, constants)
    tracer: Any = mode.tracer
    constants = [tensor.clone() for tensor in constants]  # A loop's operands must not share a storage.
    with proxy_tensor.disable_proxy_modes_tracing():
        example = [carry, *(tensor[0] for tensor in inputs), *constants]
        body = _record(step, [tensor.detach().clone() for tensor in example])
        values = [carry.clone(), *unroll(step, carry, inputs, constants)]
    if any(map(graphs.is_draw, body.graph.nodes)):  # Inductor would not keep them in order with the others.
        return unroll(step, carry, inputs, constants)
    tracer.root.register_module(f"loop_{len(list(tracer.root.children()))}", body)
    carries, *others = (list(map(tracer.unwrap_proxy, group)) for group in ([carry], inputs, constants))
    node = tracer.create_proxy("call_function", scan_op, (body, carries, *others), {})
    return proxy_tensor.track_tensor_tree(values, node, constant=None, tracer=tracer)[1:]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """A cheaper form of a matrix product, where there is one."""
    if left.dtype == torch.bfloat16 and not has_fast_bf16(left.device):
        # The same numbers as a bf16 unit gives, without the very slow emulation.
        return (left.float() @ right.float()).bfloat16()
    if min(left.shape[-2], left.shape[-1], right.shape[-1]) == 1:
        # As element-wise work it fuses with its neighbours.
        return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)
    return NotImplemented


def _affine(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # addmm first copies the bias into its output; a separate add fuses with the activation.
    return left @ right + bias


def _batch_norm(values: Tensor, weight: Any, bias: Any, mean: Tensor | None, *others: Any) -> Any:
    """The same operation, under the name that declares its writes to the running statistics."""
    if mean is None:
        return NotImplemented
    return aten._native_batch_norm_legit.default(values, weight, bias, mean, *others)
