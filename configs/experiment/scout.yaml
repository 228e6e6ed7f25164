# scout on both benchmarks.
runs_root: runs/scout

sweep:
  seed: range(300,310)
  env: [point, reacher]
  agent: [scout]
