"""Records what a function does as a graph of torch's operations.

`make_fx` does the same, but builds a fake tensor for each result, which would take a second of every start.
"""

import contextvars
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._higher_order_ops.scan import scan_op
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from trl_crl.compiler import graphs, guards, layers
from trl_crl.compiler.guards import Untraceable, tensors_in
from trl_crl.errors import RunError

Tensors = Sequence[Tensor]
Function = Callable[..., Tensors]
aten = torch.ops.aten

_tracer = contextvars.ContextVar["_Tracer"]("tracer")


class Trace(NamedTuple):
    """`module` takes the `captured` storages, then the inputs. Its first `draws` outputs are only noise."""

    module: fx.GraphModule
    captured: list[Tensor]
    parameters: list[Tensor]
    draws: int


def trace(function: Function, inputs: list[Tensor]) -> Trace:
    """The graph of `function`, whose tensors are left as they were."""
    try:
        with guards.Undo():
            tracer = _Tracer(set()).run(lambda *tensors: guards.call(function, *tensors), inputs)
    except Untraceable as error:
        failure, cause = error, str(error)
    except Exception as error:
        failure, cause = error, f"{type(error).__name__}: {error}".splitlines()[0]  # type: ignore[assignment]
    else:
        captured = graphs.lift_captured_tensors(tracer.graph, tracer.held)
        draws = graphs.return_draws(tracer.graph)
        parameters: list[Tensor] = [part for part in tracer.held.values() if isinstance(part, nn.Parameter)]
        return Trace(fx.GraphModule(tracer.held, tracer.graph), captured, parameters, draws)
    with guards.Undo():
        function(*inputs)  # If it also fails uncompiled, that is the error to show.
    place = guards.culprit(failure, function)
    raise RunError(f"{place} cannot be compiled: {cause}.\ncompile=false runs it.") from failure


def record_loop(
    unroll: Callable[..., list[Tensor]], step: Function, carry: Tensor, inputs: Tensors, constants: Tensors
) -> list[Tensor]:
    """Add one loop node to the trace."""
    tracer = _tracer.get()
    if tracer.paused or carry.device.type != "cpu":
        return unroll(step, carry, inputs, constants)
    constants = [tensor.clone() for tensor in constants]  # A loop's operands must not share a storage.
    tracer.paused = True
    example = [tensor.detach().clone() for tensor in (carry, *(tensor[0] for tensor in inputs), *constants)]
    body = _Tracer(tracer.varying).run(step, example)
    values = [carry.clone(), *unroll(step, carry, inputs, constants)]
    tracer.paused = False
    if any(map(graphs.is_draw, body.graph.nodes)):  # Inductor would not keep them in order with the others.
        return unroll(step, carry, inputs, constants)
    loop = tracer.hold(fx.GraphModule(body.held, body.graph))
    tracer.add(scan_op, (loop, [carry], list(inputs), constants), {}, values)
    return values[1:]


class _Tracer(TorchDispatchMode):
    """`held` is what the graph closes over, and `varying` the memory that it is given or makes."""

    def __init__(self, varying: set[StorageWeakRef]) -> None:
        super().__init__()
        self.graph, self.varying, self.paused = fx.Graph(), varying, False
        self.held: dict[str, Any] = {}
        self._nodes: dict[int, tuple[fx.Node, Tensor]] = {}  # Holding a tensor keeps its id unique.
        self._constant: set[StorageWeakRef] = set()  # The same at every call, so Python may read it.

    def run(self, function: Function, inputs: list[Tensor]) -> _Tracer:
        for number, tensor in enumerate(inputs):
            self._name(tensor, self.graph.placeholder(f"input_{number}"))
        self.varying.update(map(_memory, inputs))
        token = _tracer.set(self)
        try:
            with self:
                outputs = [output.contiguous() for output in function(*inputs)]
        finally:
            _tracer.reset(token)
        self.graph.output(tuple(map(self._node, outputs)))
        graphs.drop_idle_views(self.graph)
        graphs.drop_dead_code(self.graph)
        layers.fuse(self.graph)
        return self

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.paused or operation is torch.ops.prim.device.default:
            return operation(*args, **kwargs)
        guards.check(operation, args, kwargs)
        with self:
            rule = layers.RULES.get(operation, operation.decompose)
            if (result := rule(*args, **kwargs)) is not NotImplemented:
                return result
        operands = set(map(_memory, tensors_in([*args, *kwargs.values()])))
        literal = operation is aten.lift_fresh.default
        constant = literal or (operands <= self._constant and graphs.DRAW not in operation.tags)
        operation = aten.lift_fresh_copy.default if literal else operation
        result = operation(*args, **kwargs)
        if torch.Tag.data_dependent_output in operation.tags:
            if not constant:
                raise Untraceable(guards.READS_VALUE)
            return result
        self.add(operation, args, kwargs, result)
        if constant:
            self._constant.update(map(_memory, tensors_in([result])))
        elif operation._schema.is_mutable:
            self._constant -= operands
        return result

    def add(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        arguments = fx.node.map_aggregate((args, kwargs), self._node)
        self._name(result, self.graph.create_node("call_function", function, *arguments, name="value"))
        operands = set(map(_memory, tensors_in([*args, *kwargs.values()])))
        self.varying.update(set(map(_memory, tensors_in([result]))) - operands)

    def hold(self, value: Any) -> fx.Node:
        self.held[name := f"held_{len(self.held)}"] = value
        return self.graph.create_node("get_attr", name)

    def _name(self, value: Any, node: fx.Node) -> None:
        if isinstance(value, Tensor):
            self._nodes[id(value)] = node, value
            node.meta.update(shape=value.shape, dtype=value.dtype, device=value.device)
        elif isinstance(value, list | tuple):
            for place, part in enumerate(value):
                self._name(part, self.graph.call_function(operator.getitem, (node, place)))

    def _node(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._nodes:
            if _memory(value) in self.varying:
                raise Untraceable("it uses a result that was wrapped anew, as `nn.Parameter(result)` does")
            self._name(value, self.hold(value))
        return self._nodes[id(value)][0]


def _memory(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())
