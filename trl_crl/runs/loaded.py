"""What a loaded module really holds: its file may have been edited since, or it may have none."""

import ast
import dis
import functools
import hashlib
import inspect
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import psutil

from trl_crl.signatures import parameters_of

SCALARS = (bool, int, float, str, bytes, type(None))
# By name: the import that was seen, its source, and whether that is what it ran.
_seen: dict[str, tuple[object, bytes, bool]] = {}


def source_of(name: str, file: Path, earlier: bytes | None = None) -> tuple[bytes, bool]:
    """A module's source, and whether that is what runs. `earlier` is what the file held as the run began."""
    module = sys.modules.get(name)
    if module is None:
        return _content(file) if earlier is None else earlier, True
    loading = module.__spec__ or module  # Reloading keeps the module and replaces its spec.
    if _seen.get(name, (None,))[0] is not loading:
        sources = [source for source in (earlier, _content(file)) if source is not None]
        if file.suffix != ".py" or _is_older_than_this_process(file):
            fitting = sources[-1:]
        else:
            possible = sources[:-1] if _was_cached_from_another_file(module, file) else sources
            fitting = [source for source in possible if _fits(source, module)]
        _seen[name] = loading, (fitting or sources)[0], bool(fitting)
    return _seen[name][1:]


def in_memory(module: ModuleType, names: Iterable[str] | None = None) -> tuple[str, list[str]]:
    """A hash of these members of a module and of those that they use, and what they take from elsewhere."""
    members = vars(module)
    waiting = [name for name in members if not name.startswith("__")] if names is None else list(names)
    described: dict[str, list[Any]] = {}
    foreign, constants, variables = [], {}, set()
    while waiting:
        if (name := waiting.pop()) in described or name not in members:
            continue
        described[name] = []
        for label, value in _contents(name, members[name], module):
            if isinstance(value, FunctionType) and value.__module__ == module.__name__:
                described[name].append(label)
                for code in _nested(value.__code__):
                    literals = [item for item in code.co_consts if _is_constant(item)]
                    described[name] += [code.co_code, code.co_names, literals]
                    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
                    waiting += [used for action, used in steps if action == "LOAD_GLOBAL"]
                    foreign += [used for action, used in steps if action == "IMPORT_NAME"]
                    variables |= {used for action, used in steps if action in ("STORE_GLOBAL", "STORE_ATTR")}
            elif _is_constant(value):
                constants[label] = value
            elif isinstance(value, ModuleType):
                foreign.append(value.__name__)
            elif isinstance(value, type | FunctionType):
                foreign.append(f"{value.__module__}.{value.__name__}")
    # What the code itself assigns, such as a counter, is state.
    fixed = [item for item in constants.items() if item[0].rpartition(".")[2] not in variables]
    return hashlib.sha256(repr([sorted(described.items()), sorted(fixed)]).encode()).hexdigest()[:12], foreign


def _fits(source: bytes, module: ModuleType) -> bool:
    """Whether the module has the functions and the constants that running `source` gives."""
    try:
        tree = ast.parse(source)
        compiled = [_essence(code) for code in _nested(compile(tree, "", "exec", dont_inherit=True))]
    except SyntaxError, ValueError:
        return False
    held = dict(item for name, value in vars(module).items() for item in _contents(name, value, module))
    for value in held.values():
        is_own = isinstance(value, FunctionType) and value.__code__.co_filename == module.__file__
        if is_own and _essence(value.__code__) not in compiled:
            return False
    nodes = list(ast.walk(tree))
    stored = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    stored += [
        node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]
    for label, name, expression in _assignments(tree.body):
        with suppress(ValueError, TypeError):
            literal = ast.literal_eval(expression)
            if stored.count(name) <= 1 and _is_constant(literal) and held.get(label, literal) != literal:
                return False
    return True


def _assignments(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, str, ast.expr]]:
    for node in body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                yield prefix + name, name, value
            case ast.FunctionDef(name, arguments):
                positional = [*arguments.posonlyargs, *arguments.args]
                pairs = [*zip(positional[::-1], arguments.defaults[::-1], strict=False)]
                for argument, default in (
                    *pairs,
                    *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
                ):
                    if default is not None:
                        yield f"{prefix}{name}({argument.arg})", "", default
            case ast.ClassDef():
                yield from _assignments(node.body, f"{prefix}{node.name}.")


def _contents(label: str, value: Any, module: ModuleType) -> Iterator[tuple[str, Any]]:
    """A member and, if it is the module's own, a class's bases and members or a function's defaults."""
    if isinstance(value, type) and value.__module__ == module.__name__:
        for base in value.__bases__:
            yield from _contents(f"{label}:{base.__name__}", base, module)
        for name, member in vars(value).items():
            if not isinstance(member, type) and name != "__firstlineno__":
                yield from _contents(f"{label}.{name}", member, module)
    elif isinstance(value, property):
        yield label, value.fget
    elif isinstance(value, functools.partial):
        yield from ((label, value.func), (f"{label}()", (*value.args, *value.keywords.items())))
    elif isinstance(value, staticmethod | classmethod):
        yield from _contents(label, value.__func__, module)
    elif isinstance(value, FunctionType):
        yield label, inspect.unwrap(value)
        if value.__module__ == module.__name__:
            for name, parameter in parameters_of(value).items():
                if parameter.default is not parameter.empty:
                    yield f"{label}({name})", parameter.default
    else:
        yield label, value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _essence(code: CodeType) -> list[tuple]:
    """What a function does, wherever in its file it stands."""
    return [
        (part.co_name, part.co_code, part.co_names, [item for item in part.co_consts if _is_constant(item)])
        for part in _nested(code)
    ]


def _is_constant(value: Any) -> bool:
    return type(value) in SCALARS or (type(value) is tuple and all(map(_is_constant, value)))


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _was_cached_from_another_file(module: ModuleType, file: Path) -> bool:
    """An import leaves its file's time and size in the bytecode cache."""
    cache = getattr(module.__spec__, "cached", None)
    if sys.dont_write_bytecode or not cache or not file.is_file():
        return False
    header, status = _content(Path(cache))[4:16], file.stat()
    return header.startswith(bytes(4)) and header[4:] != struct.pack(
        "<II", int(status.st_mtime), status.st_size
    )


def _is_older_than_this_process(file: Path) -> bool:
    # A process's start is known only to the second.
    return file.is_file() and file.stat().st_ctime < psutil.Process().create_time() - 1
