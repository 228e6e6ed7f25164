"""Write the page, and beside it each figure and table as a file."""

import base64
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from trl_crl.errors import RunError
from trl_crl.report import tables
from trl_crl.report.aggregate import across_benchmarks
from trl_crl.report.archive import unpacked
from trl_crl.report.curves import comparison_plots
from trl_crl.report.groups import Group, group_runs, notices
from trl_crl.report.numbers import rounded
from trl_crl.report.optimum import Optimum, load_optima, optimum_of
from trl_crl.report.runs import ReportError, load_runs, one_line
from trl_crl.report.style import Plot, paper_style
from trl_crl.report.task_views import task_plots
from trl_crl.runs.files import inside, vacated, write_atomically

logger = logging.getLogger(__name__)

# Three figures for each group would take minutes on a wide sweep.
MAX_GROUPS_BY_TASK = 12


def write_report(dirs: Sequence[Path], out: Path) -> Path:
    """Report on every run in the folders and archives `dirs`, and return the path of the page in `out`.

    Whatever the page warns of is also logged. Raises `ReportError` if no report can be made.
    """
    with unpacked([Path(folder) for folder in dirs]) as folders:
        runs, damaged = load_runs(folders)
        optima = list(load_optima(folders))
    envs = group_runs(runs)
    warnings = [one_line(f"{path} is damaged and left out: {cause}") for path, cause in damaged.items()]
    warnings += [notice for env, groups in envs.items() for notice in notices(env, groups)]
    run_table = tables.run_table([group for groups in envs.values() for group in groups], damaged)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    out, overall = Path(out), across_benchmarks(envs)
    page = out / "index.html"
    try:
        out.mkdir(parents=True, exist_ok=True)
        run_table.write_csv(out / "runs.csv")
        if overall.rows:
            overall.write_csv(out / "overall.csv")
            overall.write_latex(out / "overall.tex")
        with paper_style():
            sections = [
                _write_section(env, groups, optima, inside(out, stem))
                for (env, groups), stem in zip(envs.items(), _file_stems(envs), strict=True)
            ]
        html = templates.get_template("page.html").render(
            sections=sections,
            warnings=warnings,
            runs=run_table,
            overall=overall,
            rounded=rounded,
            has_errors=any(run.unit == "error" for run in runs),
        )
        write_atomically(page, html.encode(errors="replace"))
    except RunError as error:
        raise ReportError(str(error)) from error
    except OSError as error:
        raise ReportError(f"cannot write the report to {error.filename or out}: {error.strerror}") from error
    for warning in warnings:
        logger.warning(warning)
    return page


def _write_section(env: str, groups: list[Group], optima: list[Optimum], folder: Path) -> dict[str, Any]:
    folder.mkdir(exist_ok=True)
    optimum = optimum_of([run for group in groups for run in group.drawn], optima)
    measures, comparisons = tables.group_estimates(groups, optimum), tables.paired_differences(groups)
    seeds, settings = tables.seed_table(groups), tables.settings_table(groups)
    files = {
        "measures": measures.long(),
        "comparisons": comparisons.long(),
        "seeds": seeds,
        "settings": settings,
        "iqm": tables.interquartile_table(groups),
    }
    by_family = measures.by_family()
    stems = dict(zip(by_family, _file_stems(by_family), strict=True))
    for family, table in by_family.items():
        table.write_latex(folder / f"{stems[family]}.tex")
    for name, table in files.items():
        table.write_csv(folder / f"{name}.csv")
    by_task = groups[:MAX_GROUPS_BY_TASK]
    return {
        "env": env,
        "folder": folder.name,
        "measures": by_family,
        "stems": stems,
        "comparisons": comparisons.by_family(),
        "seeds": seeds,
        "settings": settings,
        "figures": [_write_plot(plot, folder, plot.name) for plot in comparison_plots(groups, optimum)],
        "by_task": [
            (group.legend, [_write_plot(plot, folder, f"{plot.name}-{stem}") for plot in task_plots(group)])
            for group, stem in zip(by_task, _file_stems(group.label for group in by_task), strict=True)
        ],
        "groups_not_by_task": len(groups) - len(by_task),
    }


def _write_plot(plot: Plot, folder: Path, stem: str) -> dict[str, str]:
    png = vacated(folder / f"{stem}.png")
    plot.figure.savefig(png, dpi=200)
    # Without a date, the same runs give the same bytes.
    plot.figure.savefig(vacated(folder / f"{stem}.pdf"), metadata={"CreationDate": None})
    encoded = base64.b64encode(png.read_bytes()).decode()
    return {"link": f"{folder.name}/{stem}", "caption": plot.caption, "png": encoded}


def _file_stems(names: Iterable[str]) -> list[str]:
    """Distinct file names made of lower-case letters, digits and hyphens."""
    stems: list[str] = []
    for name in names:
        stem = base = "-".join(re.findall("[a-z0-9]+", name.lower()))[:80] or "unnamed"
        copies = 1
        while stem in stems:
            copies += 1
            stem = f"{base}-{copies}"
        stems.append(stem)
    return stems
