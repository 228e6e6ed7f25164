"""The code from outside trl_crl that a run's settings lead to. Finding it imports none of it.

It follows import statements, not `sys.modules`, so that what else a process has loaded makes no difference.
"""

import functools
import hashlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from trl_crl.runs.loaded import in_memory, source_of

# Every launch has their versions already. One counts as outside only where a setting names it.
FRAMEWORK = {"trl_crl", "torch", "torchrl", "tensordict", "numpy", "hydra"}
DOTTED = re.compile(r"[^\W\d]\w*([.:]\w+)+")
# Parsing takes 20 times as long. Comments and strings are matched so that no import is seen inside them.
STATEMENTS = re.compile(
    r"""\#.* | \"{3}(?s:.*?)\"{3} | '{3}(?s:.*?)'{3}
    | (?P<quote>["'])(?P<text>(?:\\.|[^\\\n])*?)(?P=quote)
    | (?:from\b[ \t]*(?P<base>[\w.]+)[ \t\\\n]*)?\bimport\b[ \t]*
      (?P<names>\((?:\#.*|[^)\#])*+\)|(?:\\\n|[^\n;\#])+)""",
    re.VERBOSE,
)


class Module(NamedTuple):
    name: str
    file: Path | None
    folders: list[str]  # where a package's modules are


class Imports:
    """`survey()` gives the hash of each of the user's modules, and the version of each installed package."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._texts = list(_texts(settings))
        self._sources: dict[str, bytes] = {}

    def survey(self, also: Iterable[str] = ()) -> dict[str, str]:
        """A later survey differs only where the run has since imported something other than expected."""
        named = [name for text in self._texts for name in _named_by(text)]
        ours = [name for name in named if _top(name) == "trl_crl"]
        named = [name for name in (*named, *also) if name not in ours]
        tops = set(map(_top, named))
        waiting = [*named, *(extra for name in ours for extra in _extras(name))]
        found: dict[str, str] = {}
        seen, visited = set(waiting), set()
        while waiting:
            name = waiting.pop()
            if _top(name) in sys.stdlib_module_names or (_top(name) in FRAMEWORK and name not in named):
                continue
            for module in _modules_along(name):
                leads: Iterable[str] = ()
                package = None
                if module.file is None and not module.folders:  # typed into a notebook or a prompt
                    if part := name.removeprefix(module.name)[1:].partition(".")[0]:
                        found[f"{module.name}.{part}"], leads = in_memory(sys.modules[module.name], [part])
                elif module.file is None or module.name in visited:
                    continue
                elif package := _installed(module):
                    found[module.name] = package
                    if _top(name) in tops - FRAMEWORK - {"gymnasium"}:
                        leads = _needs(name, module.name)
                else:
                    visited.add(module.name)
                    found[module.name], leads = self._read(module, module.file)
                waiting += set(leads) - seen
                seen.update(leads)
                if package:  # Its version covers its modules.
                    break
        return dict(sorted(found.items()))

    def _read(self, module: Module, file: Path) -> tuple[str, list[str]]:
        """The identity of one of the user's modules, and the names that it imports."""
        source, is_what_ran = source_of(module.name, file, self._sources.get(module.name))
        self._sources[module.name] = source
        as_read = _digest(source.replace(b"\r\n", b"\n"))
        identity, leads = (as_read, []) if is_what_ran else in_memory(sys.modules[module.name])
        if file.suffix not in (".so", ".pyd", ".pyc"):
            code = source.decode(errors="replace")
            leads += _imported_by(code, module)
            texts = [match["text"] for match in STATEMENTS.finditer(code) if match["text"]]
            leads += [name for text in texts if ":" in text or "-v" in text for name in _named_by(text)]
            if re.search(r"\b(import_module|__import__)\b", code):
                leads += [name for text in (*texts, *self._texts) for name in _perhaps_imported(text, module)]
        with suppress(metadata.PackageNotFoundError):  # An editable install has a version too.
            identity += "" if "." in module.name else f" ({metadata.version(module.name)})"
        return identity, leads


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [item for key, item in value.items() if key != "name" or "_target_" not in value]
    if isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
    elif isinstance(value, str):
        yield value


def _named_by(text: str) -> list[str]:
    """What a dotted name, an entry point or a Gymnasium id leads to."""
    specs = [spec for id, spec in gymnasium.registry.items() if text in (id, id.rpartition("-v")[0])]
    entries: list[Any] = [text, *(spec.entry_point for spec in specs[-1:])]
    names = [
        entry if isinstance(entry, str) else f"{entry.__module__}.{entry.__qualname__.partition('.')[0]}"
        for entry in (getattr(entry, "func", entry) for entry in entries)
        if isinstance(entry, str) or hasattr(entry, "__qualname__")
    ]
    return [name.replace(":", ".") for name in names if DOTTED.fullmatch(name)]


def _perhaps_imported(text: str, importer: Module) -> list[str]:
    """What a string may name in a module that imports by name. "tasks." stands for that whole package."""
    name = _absolute(text.partition("{")[0], importer)
    *_, module = None, *_modules_along(name)
    if module is None or module.name != name.rstrip("."):
        return []
    children = pkgutil.iter_modules(module.folders) if name.endswith(".") else ()
    return [module.name, *(name + child.name for child in children)]


def _imported_by(code: str, module: Module, always: bool = False) -> Iterator[str]:
    """The dotted names in import statements, within functions too unless `always`."""
    for match in STATEMENTS.finditer(code):
        if match["names"] and not (always and match.start() and code[match.start() - 1] != "\n"):
            base = _absolute(match["base"], module).rstrip(".") + "." if match["base"] else ""
            names = re.findall(r"[\w.*]+", re.sub(r"#.*|\bas\s+\w+", "", match["names"]))
            yield from (base + name for name in names)


def _absolute(name: str, importer: Module) -> str:
    package = importer.name if importer.folders else importer.name.rpartition(".")[0]
    if importer.name == "__main__":
        package = sys.modules["__main__"].__package__ or ""
    try:
        return importlib.util.resolve_name(name, package)
    except ImportError:
        return ""


def _modules_along(name: str) -> Iterator[Module]:
    """The packages and the module that importing `name` runs."""
    parts = name.split(".")
    folders: list[str] = []
    for depth, part in enumerate(parts, 1):
        prefix = ".".join(parts[:depth])
        if not part or (depth > 1 and not folders):
            return
        if (loaded := sys.modules.get(prefix)) is not None:
            file, folders = vars(loaded).get("__file__"), list(vars(loaded).get("__path__", ()))
        elif spec := PathFinder.find_spec(part, folders) if folders else importlib.util.find_spec(part):
            file, folders = spec.origin, list(spec.submodule_search_locations or ())
            if not (file or folders):
                return
        else:
            return
        yield Module(prefix, Path(file) if file and not file.startswith("<") else None, folders)


def _installed(module: Module) -> str | None:
    """The name and version of the package that installed this module's file."""
    spec = getattr(sys.modules.get(module.name), "__spec__", None)
    if spec is None or _packages.get(module.name, (None,))[0] is not spec:
        _packages[module.name] = spec, _owner(module)
    return _packages[module.name][1]


# A module that is loaded keeps its version, whatever is installed over it.
_packages: dict[str, tuple[ModuleSpec | None, str | None]] = {}


def _owner(module: Module) -> str | None:
    assert module.file is not None
    depth = module.name.count(".") + bool(module.folders)
    site = module.file.absolute().parents[min(depth, len(module.file.absolute().parents) - 1)]
    entry = f"\n{module.file.absolute().relative_to(site).as_posix()},".encode()
    likely = _top(module.name).lower()
    for info in sorted(site.glob("*.dist-info"), key=lambda info: not info.name.lower().startswith(likely)):
        if (info / "RECORD").is_file() and entry in b"\n" + (files := (info / "RECORD").read_bytes()):
            package = info.name.removesuffix(".dist-info").replace("-", " ")
            if (info / "direct_url.json").exists():  # From a folder or from git: one version, many contents.
                package += " " + _digest(b"".join(sorted(re.findall(rb"(?m)^[^.].*\.py,.*", files))))
            return package
    return None


def _needs(name: str, package: str) -> set[str]:
    """What importing `name` always imports from beyond its installed package."""
    waiting, seen, visited = [name], {name}, set()
    while waiting:
        for module in _modules_along(waiting.pop()):
            if module.name not in visited and module.file and module.file.suffix == ".py":
                visited.add(module.name)
                with suppress(OSError):
                    leads = set(_imported_by(module.file.read_text("utf-8", "replace"), module, always=True))
                    waiting += [lead for lead in leads - seen if f"{lead}.".startswith(f"{package}.")]
                    seen |= leads
    return {lead for lead in seen if not f"{lead}.".startswith(f"{package}.")}


@functools.cache
def _extras(name: str) -> list[str]:
    """The optional packages that one of our own parts imports, such as a benchmark's."""
    *_, module = _modules_along(name)
    part = getattr(sys.modules.get(module.name), name.rpartition(".")[2], None)
    *_, module = _modules_along(getattr(part, "__module__", None) or module.name)
    if module.file is None:
        return []
    tops = set(map(_top, _imported_by(module.file.read_text("utf-8"), module)))
    others = tops - FRAMEWORK - sys.stdlib_module_names
    required = [text for text in metadata.requires("trl_crl") or () if "extra" not in text] if others else []
    return sorted(others - {re.split(r"\W", text)[0] for text in required})


def _top(name: str) -> str:
    return name.partition(".")[0]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
