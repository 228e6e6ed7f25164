"""python -m trl_crl.evaluate RUN_DIR: score a saved run on its own tasks or new ones, and animate it."""

import argparse
from pathlib import Path
from typing import Any

import yaml

from trl_crl import process


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m trl_crl.evaluate", description=__doc__)
    parser.add_argument("run_dir", type=Path)
    tasks = parser.add_mutually_exclusive_group()
    tasks.add_argument("--tasks", type=int, metavar="N", help="N goals spread evenly round the circle")
    tasks.add_argument("--goal", type=float, nargs="+", action="append", metavar="X", help="repeatable")
    tasks.add_argument(
        "--task", type=yaml.safe_load, action="append", help="a name or a {key: value}; repeatable"
    )
    parser.add_argument("--out", type=Path, help="default: a folder under RUN_DIR/evaluations")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--allow", action="append", default=[], metavar="MODULE", help="trust its code")
    options = parser.parse_args()

    with process.exit_on_user_error():
        process.prepare()
        from trl_crl.api import evaluate_run, load_run
        from trl_crl.evaluation.measures import mean

        run = load_run(options.run_dir, device=options.device, allow=options.allow)
        rows, out = evaluate_run(run, options.goal or options.task or options.tasks, options.out)
    means: dict[str, Any] = {unit: mean([row[unit] for row in rows]) for unit in ("error", "return")}
    means["task"] = "mean"
    columns = [name for name, value in rows[0].items() if value is not None]
    for cells in (columns, *([row.get(name, "") for name in columns] for row in (*rows, means))):
        print("".join(f"{cell:10.3f}" if isinstance(cell, float) else f"{cell:>10}" for cell in cells))
    print(f"\nScores:    {out / 'scores.csv'}")
    if (out / "animation.gif").exists():
        print(f"Animation: {out / 'animation.gif'}")


if __name__ == "__main__":
    main()
