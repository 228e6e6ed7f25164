# @package _global_
# Whether retain's lead comes from its generic aids or its large replay, and how far the ceiling is.
runs_root: runs/controls

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 300,301,302
      env: point,reacher
      variant: aided_3rl,aided_srd,all_at_once,small_replay
