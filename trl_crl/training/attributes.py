"""The plain Python state of users' parts, which a compiled update would freeze and a save would miss."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trl_crl.errors import RunError
from trl_crl.randomness import seeded

LIBRARIES = ("torch", "torchrl", "tensordict", "trl_crl")
Scalar = bool | int | float | str | None
_BOOKKEEPING = {*vars(nn.Module()), "_in_keys", "_out_keys", "_cache"}


class Attributes:
    """Watches each module within `roots` whose class is a user's own. It is false if there are none."""

    def __init__(self, roots: Mapping[str, nn.Module]) -> None:
        self._roots = roots
        self._read: set[str] = set()
        self._seen: dict[str, Any] = {}
        self._any = bool(self._modules())

    def __bool__(self) -> bool:
        return self._any

    def changed(self) -> list[str]:
        """Those that the update reads, and that have been given another value since `rehearse`."""
        values = self._values()
        return [
            key for key in self._read if _identity(values.get(key)) != self._seen.get(key, (None, None))[0]
        ]

    def rehearse(self, update: Callable[[], Sequence[Tensor]]) -> None:
        """Try `update`, leaving all as it was. Refuses one that compiling would change."""
        values, self._read = self._values(), set()
        # Holding the values keeps their ids from being used again.
        self._seen = {key: (_identity(value), _flat(value)) for key, value in values.items()}
        buffers = [buffer for root in self._roots.values() for buffer in root.buffers()]
        tensors = [
            part for part in (*buffers, *_flat(values)) if isinstance(part, Tensor) and not part.requires_grad
        ]
        before, results = [tensor.clone() for tensor in tensors], []
        for attempt in range(2):
            # Only torch's generator is the same both times.
            with seeded(attempt), self._noting_reads():
                torch.manual_seed(0)
                results.append(update())
            for tensor, value in zip(tensors, before, strict=True):
                if not tensor.equal(value):
                    tensor.copy_(value)
            for key, value in self._values().items():
                if _identity(value) != self._seen.get(key, (None, None))[0]:
                    raise RunError(
                        f"{key} is given a new value within the update, which compiling would not repeat. "
                        "Keep it in a buffer, and change that in place (`copy_`, `add_`)."
                    )
        if not all(first.allclose(second, equal_nan=True) for first, second in zip(*results, strict=True)):
            raise RunError(
                f"One update gave two results, so {' or '.join(self._modules())} draws random numbers "
                "from outside torch's global generator, such as NumPy's. A compiled run would freeze them: "
                "use torch.randn or the draw_noise hook."
            )

    def state_dict(self) -> dict[str, Any]:
        """The attributes that are plain data: numbers, text, tensors, arrays, and collections of those."""
        return {
            key: _saved(value)
            for key, value in self._values().items()
            if all(isinstance(part, Scalar | Tensor | np.ndarray | np.generic) for part in _flat(value))
            and not any(isinstance(part, nn.Parameter) for part in _flat(value))
        }

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device) -> None:
        modules = self._modules()
        for key, saved in state.items():
            path, _, name = key.rpartition(".")
            setattr(modules[path], name, _loaded(saved, getattr(modules[path], name, None), device))

    def _modules(self) -> dict[str, nn.Module]:
        return {
            path: module
            for name, root in self._roots.items()
            for path, module in root.named_modules(prefix=name)
            if type(module).__module__.partition(".")[0] not in LIBRARIES
        }

    def _values(self) -> dict[str, Any]:
        return {
            f"{path}.{name}": value
            for path, module in self._modules().items()
            for name, value in (vars(module) | module._buffers | module._modules).items()
            if name not in _BOOKKEEPING
        }

    @contextmanager
    def _noting_reads(self) -> Iterator[None]:
        def spy(path: str, kind: type) -> type:
            def note(module: nn.Module, name: str) -> Any:
                self._read.add(f"{path}.{name}")
                return kind.__getattribute__(module, name)  # type: ignore[call-arg, arg-type]

            return type(kind)(
                kind.__name__, (kind,), {"__getattribute__": note, "__module__": kind.__module__}
            )

        kinds = {path: (module, type(module)) for path, module in self._modules().items()}
        for path, (module, kind) in kinds.items():
            module.__class__ = spy(path, kind)
        try:
            yield
        finally:
            for module, kind in kinds.values():
                module.__class__ = kind


def _flat(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return _flat([*value.items()])
    return [leaf for part in value for leaf in _flat(part)] if type(value) in (list, tuple, set) else [value]


def _identity(value: Any) -> Any:
    """Equal for two values only if a compiled update would work the same on both."""
    if value is None:
        return None
    return [
        part.data_ptr() if isinstance(part, Tensor)
        else part.tobytes() if isinstance(part, np.ndarray | np.generic)
        else repr(part) if isinstance(part, Scalar)
        else id(part)
        for part in _flat(value)
    ]  # fmt: skip


def _saved(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return {"numpy": value.tolist(), "dtype": str(value.dtype)}
    if isinstance(value, dict):
        return {key: _saved(part) for key, part in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(map(_saved, value))
    return value.detach() if isinstance(value, Tensor) else value


def _loaded(saved: Any, present: Any, device: torch.device) -> Any:
    if isinstance(saved, Tensor):
        # One that has not changed stays, since it may be a view of the agent's weights.
        same = isinstance(present, Tensor) and present.cpu().equal(saved.cpu())
        return present if same else saved.to(device, copy=True)
    if isinstance(saved, dict) and saved.keys() == {"numpy", "dtype"}:
        return np.array(saved["numpy"], saved["dtype"])[()]
    if isinstance(saved, dict):
        loaded = present if isinstance(present, dict) else {}
        parts = {key: _loaded(part, loaded.get(key), device) for key, part in saved.items()}
        loaded.clear()
        loaded.update(parts)
        return loaded
    if isinstance(saved, list | tuple):
        known = (
            present
            if isinstance(present, list | tuple) and len(present) == len(saved)
            else [None] * len(saved)
        )
        return type(saved)(_loaded(*pair, device) for pair in zip(saved, known, strict=True))
    return saved
