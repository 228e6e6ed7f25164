"""How figures look: sized for a paper's column, with one colour for each agent."""

import itertools
import logging
import textwrap
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

# Lengths are in inches. Margins are fixed because a layout engine doubles the time a figure takes.
WIDTH, LEFT, RIGHT, BOTTOM, GAP, TEXT_LINE = 3.3, 0.6, 0.15, 0.43, 0.2, 0.16
COLOUR_BAR_SPACE = 0.57
LINE_CHARACTERS, LEGEND_CHARACTERS = 50, 64

_RC: dict[Any, Any] = {
    # STIX ships with matplotlib, matches Times, and embeds in a PDF in half the time of the default font.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 8,
    "axes.titlepad": 3,
    "axes.titley": 1.0,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0.1,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # many venues refuse Type 3 fonts
    "text.parse_math": False,  # labels hold users' text, in which $ is only a character
    "text.usetex": False,
}

# Okabe and Ito's palette for the built-in agents, with grey for its yellow, and Paul Tol's for others.
AGENT_COLOURS = {
    "sac": "#888888",
    "3rl": "#E69F00",
    "rd": "#56B4E9",
    "srd": "#0072B2",
    "usrd": "#009E73",
    "hybrid": "#CC79A7",
    "scout": "#DDCC77",
    "retain": "#D55E00",
    "finetune": "#999933",
    "packnet": "#332288",
    "clonex": "#882255",
    "oracle": "#000000",
}
OTHER_COLOURS = ("#117733", "#44AA99", "#CC6677", "#AA4499", "#661100")
VARIANT_COLOURS = ("#4477AA", "#EE6677", "#228833", "#CCBB44", "#66CCEE", "#AA3377", "#775533", "#EE8866")
# The two lengths share no factor, so 40 variants pass before a pair repeats.
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 2.5)))
MARKERS = ("", "o", "s", "^", "D", "v", "x", "*")

UNIT_LABELS = {"error": "Error (goal radii)", "return": "Return", "success": "Success rate"}

LineStyle = dict[str, Any]
OPTIMUM: LineStyle = {"color": "#000000", "linestyle": (0, (1, 2)), "linewidth": 0.9}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


@contextmanager
def paper_style() -> Iterator[None]:
    """Figures are drawn and saved inside this, which leaves the caller's settings as they were."""
    # Embedding a font logs dozens of INFO lines, which would flood a training log.
    font_log = logging.getLogger("fontTools.subset")
    level = font_log.level
    font_log.setLevel(logging.ERROR)
    try:
        with rc_context(_RC):
            yield
    finally:
        font_log.setLevel(level)


def line_styles(entries: Sequence[tuple[str, str]]) -> list[LineStyle]:
    """A style for each agent and label. Entries that share a colour differ in dashes and markers.

    Where an agent has several, what its label adds to its name has a colour, which is the same for any agent.
    """
    counts, uses = Counter(agent for agent, _ in entries), Counter[str]()
    added = [
        label.removeprefix(agent).split(" (")[0] if counts[agent] > 1 else "" for agent, label in entries
    ]
    variants = dict(zip(dict.fromkeys(filter(None, added)), itertools.cycle(VARIANT_COLOURS)))
    styles = []
    for (agent, _), variant in zip(entries, added, strict=True):
        digest = zlib.crc32(agent.encode(errors="replace"))
        colour = variants.get(variant) or AGENT_COLOURS.get(agent, OTHER_COLOURS[digest % len(OTHER_COLOURS)])
        dashes, marker = DASHES[uses[colour] % len(DASHES)], MARKERS[uses[colour] % len(MARKERS)]
        styles.append({"color": colour, "linestyle": dashes, "marker": marker})
        uses[colour] += 1
    return styles


def legend_panels(
    entries: Sequence[tuple[str, LineStyle]], rows: int = 1, height: float = 1.7
) -> tuple[Figure, list[Axes]]:
    """Stacked panels under a legend. The figure grows so that the legend never covers the data."""
    labels = [textwrap.fill(label, LINE_CHARACTERS) for label, _ in entries]
    handle_characters = 8
    columns = max(1, LEGEND_CHARACTERS // (max(map(len, labels)) + handle_characters))
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure, panels = _grid(rows, 1, height, top=lines * TEXT_LINE + GAP, right=RIGHT)
    figure.legend(
        [Line2D([], [], **style) for _, style in entries], labels, loc="upper center", ncols=columns
    )
    return figure, panels


def titled_panels(title: str, side: int = 1) -> tuple[Figure, list[Axes]]:
    """A square of `side` by `side` panels under a title, with room for a colour bar."""
    title = textwrap.fill(title, LINE_CHARACTERS)
    top = (title.count("\n") + 1) * TEXT_LINE + (GAP if side > 1 else GAP / 2)
    height = (WIDTH - LEFT - COLOUR_BAR_SPACE - GAP * (side - 1)) / side
    figure, panels = _grid(side, side, height, top=top, right=COLOUR_BAR_SPACE)
    figure.suptitle(title, y=1 - 0.04 / figure.get_figheight(), fontsize=9, linespacing=1.1)
    return figure, panels


def add_colour_bar(figure: Figure, colours: ScalarMappable, label: str, **options: Any) -> Colorbar:
    box = figure.subplotpars
    axes = figure.add_axes((box.right + 0.08 / WIDTH, box.bottom, 0.09 / WIDTH, box.top - box.bottom))
    return figure.colorbar(colours, cax=axes, label=label, **options)


def few_ticks(count: int = 4, integer: bool = False) -> MaxNLocator:
    return MaxNLocator(count, steps=[1, 2, 5, 10], integer=integer, min_n_ticks=1 if integer else 2)


def _grid(rows: int, columns: int, height: float, top: float, right: float) -> tuple[Figure, list[Axes]]:
    total = BOTTOM + rows * height + (rows - 1) * GAP + top
    figure = Figure(figsize=(WIDTH, total))
    figure.subplots_adjust(
        LEFT / WIDTH, BOTTOM / total, 1 - right / WIDTH, 1 - top / total, GAP / height, GAP / height
    )
    panels = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    panels[0].xaxis.set_major_locator(few_ticks(5 if columns == 1 else 3))
    panels[0].yaxis.set_major_locator(few_ticks(5 if rows == 1 else 4))
    return figure, panels
