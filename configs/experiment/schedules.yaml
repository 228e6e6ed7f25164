# @package _global_
# retain on schedules that it was not tuned on.
runs_root: runs/schedules

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 300,301,302
      env: point,reacher
      variant: backwards,elsewhere,shuffled,fewer_longer
