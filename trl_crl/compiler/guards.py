"""Keeps a trace honest: it leaves no mark on the function's tensors, and freezes none of their values."""

import random
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_LIBRARIES = {"numpy", "tensordict", "torch", "torchrl", *sys.stdlib_module_names}
READS_VALUE = "it reads a tensor's value into Python, as `if`, `.item()` and `.numpy()` do"
# These read a tensor's memory directly, where the tracer does not see it.
_EXPORTS = {"__array__", "__deepcopy__", "__dlpack__", "apply_", "map_", "numpy", "tolist"}
_CONSTRUCTORS = {"as_tensor", "asarray", "new_tensor", "tensor"}
_NUMBERS = {"__float__", "__index__", "__int__"}
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_BACKWARD = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)


class Untraceable(BaseException):
    """Not an `Exception`, or a function that caught it would have its fallback traced for good."""


class Undo(TorchDispatchMode):
    """On leaving it, every tensor from before has its old value again."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[int] = set()
        self._saved: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Every operand is saved, since a schema need not own up to a write: batch norm's does not.
        for storage in self._unseen([*args, *kwargs.values()]):
            with torch._C._DisableTorchDispatch():
                self._saved.append((storage, storage.clone()))
        result = operation(*args, **kwargs)
        self._unseen([result])
        return result

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        for storage, value in self._saved:
            storage.copy_(value)

    def _unseen(self, values: list[Any]) -> list[torch.UntypedStorage]:
        storages = {
            storage.data_ptr(): storage for storage in map(Tensor.untyped_storage, tensors_in(values))
        }
        unseen = [storage for address, storage in storages.items() if address not in self._seen]
        self._seen.update(storages)
        return unseen


def check(operation: Any, args: Any, kwargs: Any) -> None:
    """Raise `Untraceable` for an operation that a graph cannot hold."""
    if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
        raise Untraceable("it draws from a generator other than torch's global one")
    if _shape_follows_values(operation, args, kwargs):
        raise Untraceable("a shape depends on a tensor's values, as with a mask (`torch.where` does not)")


class _Calls(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", None), kwargs or {}
        if name in _EXPORTS or (name in _NUMBERS and _inside_constructor()):
            raise Untraceable(READS_VALUE)
        if function == _SET_DATA:
            raise Untraceable("it assigns to `.data` (`.data.copy_()` changes a tensor in place)")
        if function in _BACKWARD:
            with self:  # A mode is otherwise off inside a call, and this one runs hooks and custom gradients.
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        if name in _CONSTRUCTORS:
            lists = [value for value in (*args, *kwargs.values()) if isinstance(value, list | tuple)]
            if any(True for _ in tensors_in(lists)):
                raise Untraceable("it copies the values of a list of tensors (`torch.stack` does not)")
        return function(*args, **kwargs)


def call(function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> Sequence[Tensor]:
    """Call it, and raise `Untraceable` at whatever would become a constant of the trace and is not one."""
    before, validates = _other_generators(), Distribution._validate_args
    Distribution.set_default_validate_args(False)  # Its checks branch on values, and change no result.
    try:
        with _Calls():
            outputs = tuple(function(*inputs))
    finally:
        Distribution.set_default_validate_args(validates)
    if _other_generators() != before:
        raise Untraceable("it draws from NumPy's or Python's generator, and only torch's can be compiled")
    return outputs


def culprit(error: BaseException, function: Callable[..., Any]) -> str:
    """The innermost line of the user's code that led to `error`, or else of ours, or else the function."""
    lines = {}
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "torch")  # The tracer's generated code has no name.
        package = module.partition(".")[0]
        if package not in _LIBRARIES and not module.startswith(__package__):
            lines[package == "trl_crl"] = f"{frame.f_code.co_filename}:{line}"
    code = getattr(function, "__code__", None)
    definition = f"{code.co_filename}:{code.co_firstlineno}" if code else type(function).__name__
    return lines.get(False) or lines.get(True) or definition


def _inside_constructor() -> bool:
    """`torch.Tensor([...])` reads its list with the tracer switched off."""
    return torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)


def _shape_follows_values(operation: Any, args: Any, kwargs: Any) -> bool:
    if operation is aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    return torch.Tag.dynamic_output_shape in operation.tags and kwargs.get("output_size") is None


def _other_generators() -> object:
    _, key, *position = np.random.get_state()
    return random.getstate(), bytes(key), position  # type: ignore[arg-type]


def tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)
