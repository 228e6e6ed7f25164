"""Whole trainings, which the benchmarks run in processes of their own."""

import sys
import tempfile
import time

import torch

from benchmarks import ours
from trl_crl import process

# One update for each step of Reacher.
SAC = ("agent=sac", "env=reacher", "network.layer_norm=false", "train.updates_per_episode=50")
SHAPES = {"default shape": SAC, "2×256": (*SAC, "network.hidden=[256,256]", "train.batch_size=256")}
STEPS_PER_CALL, CALLS = 500, {"default shape": 20, "2×256": 2}


def whole_sac(library: str, shape: str, precision: str, threads: str) -> None:
    """Warm up, wait for a line so that all workers start together, and print the steps a second."""
    torch.set_num_threads(int(threads))
    with tempfile.TemporaryDirectory() as folder:
        settings = ours.config(
            *SHAPES[shape], f"precision={precision}", f"run_dir={folder}", "progress=false"
        )
        if library == "trl_crl":
            train = ours.trainer(settings, 0).advance
            train()
        else:
            from benchmarks.peers import baselines3

            train = baselines3.make_training(library, ours.shape_of(settings), STEPS_PER_CALL)
        print("ready", flush=True)
        input()
        began = time.perf_counter()
        for _ in range(CALLS[shape]):
            train()
        print(CALLS[shape] * STEPS_PER_CALL / (time.perf_counter() - began), flush=True)


def stock_default_run() -> None:
    from benchmarks.peers import stock_torchrl

    torch.set_num_threads(1)
    settings = ours.config()
    sequence = {name: settings.plain()["schedule"][name] for name in ("tasks", "episodes_per_task")}
    updates = settings.train.updates_per_episode
    print(
        stock_torchrl.run(
            settings.agent.name, ours.shape_of(settings), **sequence, updates_per_episode=updates
        )
    )


if __name__ == "__main__":
    process.keep_freed_memory()
    torch.distributions.Distribution.set_default_validate_args(False)
    globals()[sys.argv[1]](*sys.argv[2:])
