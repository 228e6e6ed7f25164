"""python -m trl_crl.evaluate RUN_DIR: score a saved run on its own tasks or new ones, and animate it."""

import argparse
from pathlib import Path

from trl_crl import process


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m trl_crl.evaluate", description=__doc__)
    parser.add_argument("run_dir", type=Path)
    tasks = parser.add_mutually_exclusive_group()
    tasks.add_argument("--tasks", type=int, metavar="N", help="N goals spread evenly round the circle")
    tasks.add_argument("--goal", type=float, nargs=2, action="append", metavar=("X", "Y"), help="repeatable")
    parser.add_argument("--out", type=Path, help="default: a folder under RUN_DIR/evaluations")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--allow", action="append", default=[], metavar="MODULE", help="trust its code")
    options = parser.parse_args()

    with process.exit_on_user_error():
        process.prepare()
        from trl_crl.api import evaluate_run, load_run

        run = load_run(options.run_dir, device=options.device, allow=options.allow)
        rows, out = evaluate_run(run, options.goal or options.tasks, options.out)
    print("".join(f"{name:>10}" for name in rows[0]))
    for task, *values in (row.values() for row in rows):
        print(f"{task:10}" + "".join(f"{value:10.3f}" for value in values))
    means = (sum(row[name] for row in rows) / len(rows) for name in ("error", "return"))
    print(f"{'mean':>10}{'':20}" + "".join(f"{mean:10.3f}" for mean in means))
    print(f"\nScores:    {out / 'scores.csv'}\nAnimation: {out / 'animation.gif'}")


if __name__ == "__main__":
    main()
