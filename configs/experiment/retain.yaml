# retain on both benchmarks.
runs_root: runs/retain

sweep:
  seed: range(300,310)
  env: [point, reacher]
  agent: [retain]
