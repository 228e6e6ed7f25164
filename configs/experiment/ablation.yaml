# @package _global_
# retain without each of its parts in turn.
runs_root: runs/ablation

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 300,301,302
      env: point,reacher
      variant: no_scouting,long_context,no_standardising,variational,shared_sac,two_layers,narrow_window
