# @package _global_
defaults:
  - custom
  - _self_

env:
  name: pendulum_v
  _target_: trl_crl.envs.External
  make: trl_crl.envs.pendulum.velocity_only
  set_task: trl_crl.envs.pendulum.set_physics
  horizon: 200

schedule:
  tasks: [{g: 10.0}]
