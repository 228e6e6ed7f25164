# @package _global_
# The benchmarks beyond the paper's two.
runs_root: runs/benchmarks

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 200,201,202
      env: motors,cheetah,ant
      agent: sac,3rl,srd,retain,oracle
