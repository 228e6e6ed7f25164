"""The Python state of users' parts, which a compiled update would freeze and a save would miss."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trl_crl.errors import RunError
from trl_crl.randomness import seeded
from trl_crl.training.values import UnsaveableError, identity, is_users, loaded, members, saved

_BOOKKEEPING = {*vars(nn.Module()), "_in_keys", "_out_keys", "_cache"}
log = logging.getLogger(__name__)


class Attributes:
    """Watches each of `roots`, and each module in them, whose class is a user's. False if there are none."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._roots = roots
        self._read: set[str] = set()
        self._seen: dict[str, Any] = {}
        self._unsaved: set[str] = set()
        self._any = bool(self._owners())
        # A resumed run builds these objects again, so a save can refer to them by name.
        self._built = {
            f"{key}[{place}]": member
            for key, value in self._values().items()
            for place, member in enumerate(members(value))
        }

    def __bool__(self) -> bool:
        return self._any

    def changed(self) -> list[str]:
        """Those that the update reads, and that have been given another value since `rehearse`."""
        values = self._values()
        return [key for key in self._read if self._differs(key, values.get(key))]

    def rehearse(self, update: Callable[[], Sequence[Tensor]], state: Sequence[Tensor]) -> None:
        """Try `update`, leaving `state` and all else as it was. Refuses one that compiling would change."""
        values, self._read = self._values(), set()
        # Holding the members keeps their ids from being used again.
        self._seen = {key: (identity(value), members(value)) for key, value in values.items()}
        modules = [part for part in (*self._roots.values(), *members(values)) if isinstance(part, nn.Module)]
        held = [*state, *members(values), *(part for module in modules for part in module.buffers())]
        tensors = [part.detach() for part in held if isinstance(part, Tensor)]
        before, results = [tensor.clone() for tensor in tensors], []
        for attempt in range(2):
            # Only torch's generator is the same both times.
            with seeded(attempt), self._noting_reads():
                torch.manual_seed(0)
                results.append([result.clone() for result in update()])
            for tensor, value in zip(tensors, before, strict=True):
                if not tensor.equal(value):
                    tensor.copy_(value)
        if not all(first.allclose(second, equal_nan=True) for first, second in zip(*results, strict=True)):
            cause = "draws random numbers from outside torch's global generator, such as NumPy's"
            self._refuse_changes(f"{' or '.join(self._owners())} {cause}. Use torch.randn or draw_noise.")
        self._refuse_changes()

    def state_dict(self) -> dict[str, Any]:
        """Each attribute as plain data. One that cannot be saved is told now, and stops a resume."""
        names = {id(member): name for name, member in self._built.items()}
        state: dict[str, Any] = {}
        for path, owner in self._owners().items():
            for name, value in _attributes(owner).items():
                key = f"{path}.{name}"
                try:
                    state[key] = saved(value, names), name in getattr(owner, "_buffers", ())
                except UnsaveableError as error:
                    state[key] = cause = _unsaveable(key, error)
                    if key not in self._unsaved:
                        log.warning(cause)
                    self._unsaved.add(key)
        return state

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device, strict: bool = True) -> None:
        """Restores those of its own roots. Unless `strict`, one that could not be saved is left as built."""
        owners = self._owners()
        for key, entry in state.items():
            path, _, name = key.rpartition(".")
            if isinstance(entry, str) and strict:
                raise RunError(entry)
            if path in owners and not isinstance(entry, str):
                value, is_buffer = loaded(entry[0], self._built, device), entry[1]
                if is_buffer and not hasattr(owners[path], name):
                    owners[path].register_buffer(name, value)
                setattr(owners[path], name, value)

    def _refuse_changes(self, otherwise: str = "") -> None:
        for key, value in self._values().items():
            if self._differs(key, value):
                raise RunError(
                    f"{key} is given a new value within the update, which compiling would not repeat. "
                    "Keep it in a tensor, and change that in place (`copy_`, `add_`)."
                )
        if otherwise:
            raise RunError(f"One update gave two results, which compiling would freeze: {otherwise}")

    def _differs(self, key: str, value: Any) -> bool:
        return identity(value) != self._seen.get(key, [identity(None)])[0]

    def _owners(self) -> dict[str, Any]:
        found: dict[int, tuple[str, Any]] = {}
        for name, root in self._roots.items():
            for path, part in (
                root.named_modules(prefix=name) if isinstance(root, nn.Module) else [(name, root)]
            ):
                if is_users(part):
                    found.setdefault(id(part), (path, part))
        return dict(found.values())

    def _values(self) -> dict[str, Any]:
        owners = self._owners().items()
        return {
            f"{path}.{name}": value for path, owner in owners for name, value in _attributes(owner).items()
        }

    @contextmanager
    def _noting_reads(self) -> Iterator[None]:
        def spy(path: str, kind: Any) -> type:
            def note(owner: Any, name: str) -> Any:
                self._read.add(f"{path}.{name}")
                return kind.__getattribute__(owner, name)

            return type(kind)(
                kind.__name__, (kind,), {"__getattribute__": note, "__module__": kind.__module__}
            )

        kinds = {path: (owner, type(owner)) for path, owner in self._owners().items()}
        for path, (owner, kind) in kinds.items():
            owner.__class__ = spy(path, kind)
        try:
            yield
        finally:
            for owner, kind in kinds.values():
                owner.__class__ = kind


def _attributes(owner: Any) -> dict[str, Any]:
    if not isinstance(owner, nn.Module):
        return dict(vars(owner))
    own = {name: value for name, value in vars(owner).items() if name not in _BOOKKEEPING}
    return own | owner._buffers | owner._modules


def _unsaveable(key: str, error: UnsaveableError) -> str:
    return (
        f"{key} holds a {error} that was made after training began, so this run cannot be resumed. "
        "Make it in the constructor, and later change it in place."
    )
