"""Rewrites of a traced graph."""

from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten
DRAW = torch.Tag.nondeterministic_seeded
_RESHAPES = {view.default for view in (aten.alias, aten.detach, aten.expand, aten.view, aten._unsafe_view)}


def drop_idle_views(graph: fx.Graph) -> None:
    """Autograd and vmap leave many views that change nothing, and compile time is paid by the node."""
    for node in graph.nodes:
        if node.target in _RESHAPES:
            source = node.args[0]
            if source.meta["shape"] == node.meta["shape"]:
                node.replace_all_uses_with(source)


def drop_dead_code(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if not (node.users or node.op in ("placeholder", "output") or writes(node) or is_draw(node)):
            graph.erase_node(node)


def widen(graph: fx.Graph) -> set[fx.Node]:
    """Hold the CPU's bf16 values in float32, as Inductor does within a kernel. Returns their nodes.

    A graph that is given such a value, returns one, changes one in place or reads its bits stays as it is.
    """
    narrow = [node for node in graph.nodes if node.meta.get("dtype") == torch.bfloat16]
    for node in narrow:
        fixed = (
            each.op != "call_function" or writes(each) or each.target is aten.view.dtype
            for each in (node, *node.users)
        )
        if any(fixed) or node.meta["device"].type != "cpu":
            return set()
    for node in narrow:
        node.meta["dtype"] = torch.float32
        node.args, node.kwargs = fx.node.map_aggregate(  # type: ignore[misc]
            (node.args, node.kwargs), lambda value: torch.float32 if value is torch.bfloat16 else value
        )
    return set(narrow)


def lift_captured_tensors(graph: fx.Graph, held: dict[str, Any]) -> list[Tensor]:
    """Make the graph take each storage that it closes over as a leading input, and return those."""
    first = next(iter(graph.nodes))
    inputs: dict[object, tuple[Tensor, fx.Node]] = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = held[node.target]
        if not isinstance(tensor, Tensor):
            continue
        storage = tensor.untyped_storage()
        key = storage.data_ptr(), tensor.dtype
        if key not in inputs:
            with graph.inserting_before(first):
                placeholder = graph.placeholder(f"captured_{len(inputs)}")
            inputs[key] = tensor.new_empty(0).set_(storage), placeholder
        whole, view = inputs[key]
        with graph.inserting_before(node):
            if tensor.shape != whole.shape:
                layout = (list(tensor.shape), list(tensor.stride()), tensor.storage_offset())
                view = graph.call_function(aten.as_strided.default, (view, *layout))
        node.replace_all_uses_with(view)
        graph.erase_node(node)
    return [whole for whole, _ in inputs.values()]


def return_draws(graph: fx.Graph) -> int:
    """Make the graph's random numbers its leading outputs, and return how many those are.

    Inductor drops a draw that nothing uses, after which the generator would lag behind an eager run's.
    """
    draws = [node for node in graph.nodes if is_draw(node) and "shape" in node.meta]
    if draws:
        output = graph.output_node()
        output.args = ((*draws, *output.args[0]),)  # type: ignore[misc]
    return len(draws)


def is_draw(node: fx.Node) -> bool:
    return DRAW in getattr(node.target, "tags", ())


def writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
