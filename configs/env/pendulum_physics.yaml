# @package _global_
# Gymnasium's Pendulum, with hidden gravity and mass.
defaults:
  - external
  - _self_

env:
  name: pendulum_physics
  id: Pendulum-v1
  set_task: trl_crl.envs.pendulum.set_physics

schedule:
  tasks: [{g: 4.0, m: 0.5}, {g: 12.0, m: 1.5}, {g: 12.0, m: 0.5}, {g: 4.0, m: 1.5}]

evaluation:
  episodes: 16
