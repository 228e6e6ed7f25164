# @package _global_
defaults:
  - custom
  - _self_

env:
  name: cheetah_vel
  _target_: trl_crl.envs.HalfCheetah
  horizon: 200
  episodes_per_trial: 2

schedule:
  tasks: 100
  held_out: 20
  between: [0.0, 3.0]
