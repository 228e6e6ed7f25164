# The defaults for outside envs, with one thing changed in each row.
runs_root: runs/defaults
env: single
agent: sac
schedule: {name: cycle, cycles: 4, steps_per_task: 40000}

sweep:
  seed: [0, 1, 2]
  env.id: [HalfCheetah-v5, Hopper-v5]

rows:
  defaults: {}
  crossq:
    algorithm: {name: crossq, _target_: benchmarks.ablations.OtherCritics, crossq: true}
    optimiser: {betas: [0.5, 0.999]}
  categorical:
    algorithm: {name: categorical, _target_: benchmarks.ablations.OtherCritics, crossq: false}
  unit_weights: {mitigation: unit_weights}
  twice_the_ratio:  # As many updates, on half the steps.
    schedule: {steps_per_task: 20000}
    train: {updates_per_step: null}
