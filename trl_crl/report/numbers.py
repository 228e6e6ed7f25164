"""Numbers and tables as a paper prints them."""

import math
import re
from collections.abc import Sequence
from typing import Any

_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def rounded(value: float, margin: float = math.nan) -> str:
    """To the second digit of the interval's `margin` or, without one, to three digits."""
    scale, digits = (margin, 2) if margin > 0 else (abs(value), 3)
    decimals = digits - 1 - math.floor(math.log10(float(f"{scale:.{digits}g}"))) if scale else 2
    decimals = min(decimals if margin > 0 else max(decimals, 0), 6)
    return f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}"


def latex(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """A `tabular` for booktabs. A cell is text, a number, or (seeds, mean, margin)."""
    lines = [" & ".join(map(_cell, row)) + r" \\" for row in (header, *rows)]
    columns = "l" + "r" * (len(header) - 1)
    body = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        lines[0],
        r"\midrule",
        *lines[1:],
        r"\bottomrule",
    ]
    return "\n".join([*body, "\\end{tabular}\n"])


def _cell(cell: Any) -> str:
    if isinstance(cell, str):
        escaped = re.sub(r"[\\~^<>|&%$#_{}]", lambda found: _ESCAPES.get(found[0], "\\" + found[0]), cell)
        return f"{{{escaped}}}" if escaped.startswith(("[", "*")) else escaped  # Or the line before takes it.
    if isinstance(cell, int):
        return str(cell)
    _, mean, margin = (1, cell, math.nan) if isinstance(cell, float) else cell
    if math.isnan(mean):
        return "--"
    return f"${rounded(mean, margin)}" + ("$" if math.isnan(margin) else rf" \pm {rounded(margin, margin)}$")
