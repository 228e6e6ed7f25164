# @package _global_
# A start for an env of your own: an update for every two env steps, in units that the agent finds for itself.
env:
  name: custom
  _target_: ???
  horizon: ???

schedule:
  episodes_per_task: null
  steps_per_task: ${trl_crl.unless:${.episodes_per_task},${trl_crl.product:100,${env.horizon},${env.episodes_per_trial}}}

scaling:
  observation: auto
  reward: auto

network:
  layer_norm: true

sac:
  gamma: ${trl_crl.discount:${env.horizon}}
  tau: 0.02

replay:
  beta: 0.5
  recent: ${trl_crl.product:${train.num_envs},${env.horizon},${env.episodes_per_trial}}

train:
  num_envs: 4
  warmup_steps: 1000
  updates_per_episode: null
  updates_per_step: ${trl_crl.unless:${.updates_per_episode},0.5}

evaluation:
  episodes: 4
