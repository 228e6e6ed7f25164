# @package _global_
env:
  name: point
  _target_: trl_crl.envs.PointReacher
  horizon: 50
  goal_radius: 10.0
  disc_radius: 10.0

schedule:
  tasks: 40

scaling:
  observation: ${env.goal_radius}
  reward: ${env.goal_radius}

sac:
  gamma: 0.8
  lr: 3e-3
  target_entropy: -1.0

train:
  updates_per_episode: 2.5
