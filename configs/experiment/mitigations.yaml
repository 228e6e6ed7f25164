# @package _global_
# Each mitigation on srd, beside srd alone, hybrid and retain.
runs_root: runs/mitigations

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(300,305)
      env: point,reacher
      variant: srd,srd_l2,srd_ewc,srd_mas,srd_distil_embedding,srd_distil_policy,srd_relabel,hybrid,retain
