"""python -m docs.generate: fills each `<!-- KIND NAME -->` ... `<!-- end -->` block of the manual."""

import importlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trl_crl.signatures import parameters_of

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))


def example(name: str) -> str:
    language = "python" if name.endswith(".py") else "yaml"
    text = (ROOT / "examples" / name).read_text()
    return f"[`examples/{name}`](../examples/{name}):\n\n```{language}\n{text}```"


def table(name: str) -> str:
    """`claim:3` stands for `results.tables.claim("3")`."""
    function, *arguments = name.split(":")
    return getattr(importlib.import_module("results.tables"), function)(*arguments)


def api(name: str) -> str:
    module = importlib.import_module(name)
    entries = [f"## `{name}`", str(module.__doc__)]
    for public in module.__all__:
        member = getattr(module, public)
        entries += [f"### `{public}`", f"```text\n{_call(public, member)}\n```", _own_text(member)]
        if inspect.isclass(member):
            entries.append("\n".join(_method_lines(member)))
    return "\n\n".join(filter(None, entries))


def _call(name: str, member: Any) -> str:
    builds = inspect.isclass(member) and not issubclass(member, tuple)
    parameters = parameters_of(member.__init__ if builds else member).values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return name + re.sub(r"<class '[\w.]*?(\w+)'>", r"\1", str(inspect.Signature(bare)))


def _own_text(member: Any) -> str:
    text = inspect.cleandoc(member.__doc__ or "")
    return "" if text.startswith(f"{member.__name__}(") else text  # Dataclasses invent one.


def _method_lines(kind: type) -> list[str]:
    to_write = getattr(kind, "__abstractmethods__", ())
    methods = {name: getattr(kind, name) for name in vars(kind) if name[0] != "_" or name in to_write}
    return [
        f"- `{_call(name, method)}`: {' '.join(method.__doc__.split())}"
        for name, method in methods.items()
        if inspect.isfunction(method) and method.__doc__
    ]


KINDS: dict[str, Callable[[str], str]] = {"example": example, "table": table, "api": api}


def filled(text: str, kinds: tuple[str, ...] = tuple(KINDS)) -> str:
    return re.sub(
        rf"(<!-- ({'|'.join(kinds)}) (\S+) -->\n).*?(<!-- end -->)",
        lambda block: f"{block[1]}{KINDS[block[2]](block[3])}\n{block[4]}",
        text,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
