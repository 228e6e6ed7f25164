# @package _global_
# retain on both benchmarks.
runs_root: runs/retain

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(300,310)
      env: point,reacher
      agent: retain
