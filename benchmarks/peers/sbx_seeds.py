"""One core's share of a sweep of SBX: `python -m benchmarks.peers.sbx_seeds SEEDS STEPS BATCH_SIZE`."""

import sys

from benchmarks.peers import baselines3
from benchmarks.peers.shape import Shape
from trl_crl import process

if __name__ == "__main__":
    process.keep_freed_memory()
    seeds, steps, batch_size = map(int, sys.argv[1:])
    baselines3.train_seeds(Shape(batch_size=batch_size), seeds, steps)
