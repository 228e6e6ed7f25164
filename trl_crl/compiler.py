"""Turns a tensor function, backward pass and in-place updates included, into one native call.

This is the only module that uses private torch APIs.
"""

import contextvars
import functools
import hashlib
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, fx
from torch._guards import TracingContext, tracing
from torch._higher_order_ops.scan import scan_op
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import proxy_tensor

from trl_crl.errors import RunError
from trl_crl.hardware import cpu_capabilities, has_fast_bf16

Tensors = Sequence[Tensor]
aten = torch.ops.aten
log = logging.getLogger(__name__)
_tracing = contextvars.ContextVar("tracing", default=False)

# Earlier releases cannot write C++ for a loop that fills a buffer, so there it is unrolled.
_COMPILES_LOOPS = torch.__version__ >= "2.14"
_RESHAPES = {view.default for view in (aten.alias, aten.detach, aten.expand, aten.view, aten._unsafe_view)}
_INDUCTOR_OPTIONS: dict[str, Any] = {
    "cpp.use_decompose_tanh": True,  # One exponential, in place of a slower exact routine.
    "pattern_matcher": False,  # It would undo `_affine`.
    # The rest only shorten compilation.
    "aot_inductor.enable_line_tables": False,
    "compile_threads": 1,
    "cpp.vec_isa_ok": True,
    "joint_graph_constant_folding": False,
}


@functools.cache
def can_compile() -> bool:
    """Whether a C++ compiler is installed. Says so, once, if not."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    found = shutil.which(compiler) is not None
    if not found:
        log.warning("No C++ compiler (%s) found: running uncompiled, which is slower.", compiler)
    return found


def cache_dir() -> Path:
    return Path(os.environ.get("TRL_CRL_CACHE", Path.home() / ".cache" / "trl_crl"))


def scan(step: Callable[..., Tensors], carry: Tensor, inputs: Tensors, constants: Tensors) -> list[Tensor]:
    """Run `carry, *outputs = step(carry, *inputs[t], *constants)` over time; return the stacked outputs.

    Compiled for the CPU it stays a loop, so compile time does not grow with its length. `step` must
    not need gradients, and must return tensors that share no memory.
    """
    keeps_loop = _tracing.get() and _COMPILES_LOOPS and carry.device.type == "cpu"
    mode = proxy_tensor.get_proxy_mode() if keeps_loop else None
    if mode is not None:
        return _record_loop(mode.tracer, step, carry, inputs, constants)
    history = []
    for slices in zip(*inputs, strict=True):
        carry, *outputs = step(carry, *slices, *constants)
        history.append(outputs)
    return [torch.stack(column) for column in zip(*history, strict=True)]


class Compiled:
    """`function`, traced once for each shape of its arguments and from then on run as native code.

    Tensors that the function closes over, such as parameters, stay live: change them in place and the next
    call sees it. `state` lists those that the function itself changes. It must draw no random numbers and
    not branch on a tensor's value.
    """

    def __init__(self, function: Callable[..., Tensors], state: Tensors = ()) -> None:
        self._function = function
        self._state = state
        self._builds: dict[tuple[Any, ...], Callable[[list[Tensor]], Tensors]] = {}
        self._addresses: list[tuple[Tensor, int]] = []

    def __call__(self, *arguments: Tensor) -> Tensors:
        inputs = [argument.contiguous() for argument in arguments]
        # Native code does not check its inputs, so each layout of them gets its own.
        layout = tuple([(tensor.shape, tensor.dtype, tensor.device) for tensor in inputs])
        if any(tensor.data_ptr() != address for tensor, address in self._addresses):
            self._builds, self._addresses = {}, []
        run = self._builds.get(layout)
        if run is None:
            run = self._builds[layout] = self._build(inputs)
        return run(inputs)

    def __getstate__(self) -> dict[str, Any]:
        # A copy must trace again, against its own tensors.
        return {**self.__dict__, "_builds": {}, "_addresses": []}

    def _build(self, inputs: list[Tensor]) -> Callable[[list[Tensor]], Tensors]:
        before = [tensor.clone() for tensor in self._state]

        def restore() -> None:
            for tensor, value in zip(self._state, before, strict=True):
                tensor.copy_(value)

        inputs = [tensor.clone() for tensor in inputs]
        graph = _trace(self._function, inputs)
        restore()
        # Parameters can be given new memory, as by `Module.to`, which the native code would not follow.
        self._addresses += [(parameter, parameter.data_ptr()) for parameter in graph.parameters()]
        captured = _lift_captured_tensors(graph)
        library = str(_library(graph, captured + inputs))
        device = inputs[0].device
        if device.type == "cpu":
            runner = torch._C._aoti.AOTIModelContainerRunnerCpu(library, 1)
            return lambda arguments: runner.run(captured + arguments)
        # The last argument, single-threaded, leaves out the event queries that graph capture forbids.
        cuda_runner = torch._C._aoti.AOTIModelContainerRunnerCuda(library, 1, str(device), "", True)  # type: ignore[call-overload]
        replay = _cuda_graph(lambda arguments: cuda_runner.run(captured + arguments), inputs)
        restore()
        return replay


def _trace(function: Callable[..., Tensors], inputs: list[Tensor]) -> fx.GraphModule:
    token = _tracing.set(True)
    try:
        rules: Any = {aten.mm.default: _product, aten.bmm.default: _product, aten.addmm.default: _affine}
        # Without a shared fake mode, tracing builds a new one for every operation.
        with tracing(TracingContext(FakeTensorMode())):
            graph = proxy_tensor.make_fx(lambda *tensors: tuple(function(*tensors)), rules)(*inputs)
    finally:
        _tracing.reset(token)
    _drop_idle_views(graph.graph)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def _drop_idle_views(graph: fx.Graph) -> None:
    """Autograd and vmap leave many views that change nothing, and compile time is paid by the node."""
    for node in graph.nodes:
        if node.target in _RESHAPES:
            source = node.args[0]
            if "val" in source.meta and source.meta["val"].shape == node.meta["val"].shape:
                node.replace_all_uses_with(source)


def _record_loop(
    tracer: Any, step: Callable[..., Tensors], carry: Tensor, inputs: Tensors, constants: Tensors
) -> list[Tensor]:
    """Add one loop node to the trace. `scan_op` can do so itself only when the tensors are fake."""
    constants = [tensor.clone() for tensor in constants]  # A loop's operands must not share a storage.
    with proxy_tensor.disable_proxy_modes_tracing():
        example = [carry, *(tensor[0] for tensor in inputs), *constants]
        body = _trace(step, [tensor.detach().clone() for tensor in example])
        values = [carry.clone(), *scan(step, carry, inputs, constants)]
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


def _lift_captured_tensors(module: fx.GraphModule) -> list[Tensor]:
    """Make the graph take each storage that it closes over as a leading input, and return those."""
    graph = module.graph
    first = next(iter(graph.nodes))
    inputs: dict[int, tuple[Tensor, fx.Node]] = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, node.target)
        if not isinstance(tensor, Tensor):
            continue
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in inputs:
            with graph.inserting_before(first):
                placeholder = graph.placeholder(f"captured_{len(inputs)}")
            inputs[storage.data_ptr()] = tensor.new_empty(0).set_(storage), placeholder
        whole, view = inputs[storage.data_ptr()]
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


def _library(graph: fx.GraphModule, inputs: list[Tensor]) -> Path:
    """The shared library for this graph, from the cache or newly compiled."""
    device = inputs[0].device
    identity = (
        [part.code for part in graph.modules() if isinstance(part, fx.GraphModule)],
        [(tensor.shape, tensor.dtype, tensor.device) for tensor in inputs],
        _INDUCTOR_OPTIONS,
        torch.__version__,
        torch.get_num_threads(),
        sorted(cpu_capabilities().items()),
        torch.cuda.get_device_capability(device) if device.type == "cuda" else None,
    )
    path = cache_dir() / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}.so"
    path.parent.mkdir(parents=True, exist_ok=True)
    # The jobs of a sweep wait for one compilation instead of each repeating it.
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            log.info("Compiling a graph of %d operations; later runs reuse it.", len(graph.graph.nodes))
            _compile(graph, inputs, path)
    return path


def _compile(graph: fx.GraphModule, inputs: list[Tensor], path: Path) -> None:
    from torch._inductor import aot_compile, list_options
    from torch._inductor.exc import CppCompileError, InductorError, InvalidCxxCompiler
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    for part in graph.modules():
        for node in part.graph.nodes:  # type: ignore[union-attr]
            node.meta.clear()
    # A loop's counter is a symbolic integer, which needs a shape environment.
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
    fakes = tuple(mode.from_tensor(tensor) for tensor in inputs)
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
        torch.no_grad(),
        tracing(TracingContext(mode)),
    ):
        # Each release of torch has its own set of options, and ours only affect speed.
        options = {name: _INDUCTOR_OPTIONS[name] for name in _INDUCTOR_OPTIONS.keys() & list_options()}
        options["aot_inductor.output_path"] = f"{scratch}/graph.so"
        try:
            library = aot_compile(graph, fakes, options=options)
        except InductorError as error:
            if not isinstance(error.inner_exception, CppCompileError | InvalidCxxCompiler):
                raise
            cause = next((line for line in str(error).splitlines() if "error:" in line), "it does not run")
            raise RunError(f"The C++ compiler failed ({cause}). compile=false trains without it.") from error
        Path(str(library)).replace(path)


def _cuda_graph(
    run: Callable[[list[Tensor]], Tensors], inputs: list[Tensor]
) -> Callable[[list[Tensor]], Tensors]:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run(inputs)  # Loads kernels and workspaces, which capture cannot do.
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = run(inputs)

    def replay(arguments: list[Tensor]) -> Tensors:
        torch._foreach_copy_(inputs, arguments)
        graph.replay()
        return [output.clone() for output in outputs]

    return replay
