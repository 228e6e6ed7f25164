# @package _global_
env:
  name: cheetah
  _target_: trl_crl.envs.HalfCheetah
  horizon: 100

schedule:
  tasks: [0.5, 1.0, 1.5, 2.0, 2.5]
  episodes_per_task: 300

scaling:
  observation: [0.2, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 1, 1, 2, 7, 7, 7, 7, 7, 7]

network:
  layer_norm: true

sac:
  gamma: 0.95
  tau: 0.02

replay:
  beta: 0.5
  recent: 10000

train:
  updates_per_episode: 40

evaluation:
  episodes: 4
