# @package _global_
# A start for an env of your own: SAC's usual settings, with one update for each env step.
env:
  name: custom
  _target_: ???
  horizon: ???

network:
  layer_norm: true

sac:
  gamma: 0.98
  tau: 0.02

replay:
  beta: 0.5
  recent: ${trl_crl.product:${train.num_envs},${env.horizon}}

train:
  num_envs: 4
  updates_per_episode: null

evaluation:
  episodes: 4
