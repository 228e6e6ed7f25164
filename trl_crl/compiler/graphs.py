"""Rewrites of a traced graph."""

import torch
from torch import Tensor, fx

aten = torch.ops.aten
_RESHAPES = {view.default for view in (aten.alias, aten.detach, aten.expand, aten.view, aten._unsafe_view)}


def drop_idle_views(graph: fx.Graph) -> None:
    """Autograd and vmap leave many views that change nothing, and compile time is paid by the node."""
    for node in graph.nodes:
        if node.target in _RESHAPES:
            source = node.args[0]
            if "val" in source.meta and source.meta["val"].shape == node.meta["val"].shape:
                node.replace_all_uses_with(source)


def lift_captured_tensors(module: fx.GraphModule) -> list[Tensor]:
    """Make the graph take each storage that it closes over as a leading input, and return those."""
    graph = module.graph
    first = next(iter(graph.nodes))
    inputs: dict[object, tuple[Tensor, fx.Node]] = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, node.target)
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
    for name, _ in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
        delattr(module, name)
    graph.set_codegen(fx.graph.CodeGen())
    module.recompile()
    return [whole for whole, _ in inputs.values()]


def return_draws(module: fx.GraphModule) -> int:
    """Make the graph's random numbers its leading outputs, and return how many those are.

    Inductor drops a draw that nothing uses, after which the generator would lag behind an eager run's.
    """
    draws = [node for node in module.graph.nodes if is_draw(node) and isinstance(node.meta["val"], Tensor)]
    if draws:
        output = module.graph.output_node()
        output.args = ((*draws, *output.args[0]),)  # type: ignore[misc]
        module.recompile()
    return len(draws)


def is_draw(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
