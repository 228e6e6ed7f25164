"""Command line: `python -m trl_crl.report DIR... --out OUT_DIR`."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from trl_crl.report import ReportError, write_report
from trl_crl.report.archive import pack


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m trl_crl.report",
        description="Write one HTML page of figures and tables, with each also as PNG, PDF or CSV.",
    )
    parser.add_argument(
        "dirs", nargs="+", type=Path, metavar="DIR", help="a run, a folder of runs, or an archive"
    )
    parser.add_argument("--out", type=Path, default=Path("reports"), help="where to write (default: reports)")
    parser.add_argument("--pack", type=Path, metavar="FILE.tar.xz", help="write an archive, not a report")
    arguments = parser.parse_args(argv)
    logging.basicConfig(format="warning: %(message)s")
    try:
        if arguments.pack:
            pack(arguments.dirs, arguments.pack)
        print(arguments.pack or write_report(arguments.dirs, arguments.out))
    except ReportError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
