# @package _global_
# A task is the gain of the shoulder's motor and of the elbow's.
env:
  name: motors
  _target_: trl_crl.envs.MotorReacher
  horizon: 50
  place: [0.0, 0.15]

schedule:
  tasks: [[1, 1], [0.5, 1], [-0.5, 1], [-1, 0.5], [-1, -1], [-0.5, -1], [0.5, -1], [1, -0.5]]
  episodes_per_task: 300

scaling:
  observation: [1, 1, 1, 1, 4, 4, 0.15, 0.15]
  action: 0.2
  reward: 0.15

network:
  layer_norm: true

sac:
  gamma: 0.96

replay:
  beta: 0.5

train:
  updates_per_episode: 10
