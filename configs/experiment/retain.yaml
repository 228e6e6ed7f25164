# @package _global_
# retain on both benchmarks, on the seeds of experiment=paper.
runs_root: runs/retain

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(200,210)
      env: point,reacher
      agent: retain
