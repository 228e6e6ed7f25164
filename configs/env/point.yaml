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
  gamma: 0.7
  lr: 3e-3
  target_entropy: 0.5  # With less, recurrent agents now and then settle on an old goal.

train:
  updates_per_episode: 2.5
