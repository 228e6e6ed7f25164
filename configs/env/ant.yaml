# @package _global_
env:
  name: ant
  _target_: trl_crl.envs.Ant
  horizon: 100
  goal_radius: 1.0

schedule:
  tasks: 4
  episodes_per_task: 600

scaling:
  observation: [0.5, 1, 0.3, 0.3, 0.3, 0.4, 1, 0.4, 1, 0.4, 1, 0.4, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2]
  action: 0.5

network:
  hidden: [128, 128]
  layer_norm: true

sac:
  gamma: 0.96
  tau: 0.02
  target_entropy: -1.0  # With much less, even the oracle stands still once the direction has changed.

replay:
  beta: 0.5
  recent: 10000

train:
  updates_per_episode: 50

evaluation:
  episodes: 4
