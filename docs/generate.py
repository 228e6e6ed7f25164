"""python -m docs.generate: fills each `<!-- KIND NAME -->` ... `<!-- end -->` block of the manual."""

import importlib
import re
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))


def example(name: str) -> str:
    language = "python" if name.endswith(".py") else "yaml"
    text = (ROOT / "examples" / name).read_text()
    return f"[`examples/{name}`](../examples/{name}):\n\n```{language}\n{text}```"


def table(name: str) -> str:
    """`claim:3` stands for `results.tables.claim("3")`, and `retain.errors` for `results.retain.errors()`."""
    path, *arguments = name.split(":")
    module, _, function = path.rpartition(".")
    return getattr(importlib.import_module(f"results.{module or 'tables'}"), function)(*arguments)


KINDS: dict[str, Callable[[str], str]] = {"example": example, "table": table}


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
