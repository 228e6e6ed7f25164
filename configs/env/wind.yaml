# @package _global_
defaults:
  - custom
  - _self_

env:
  name: wind
  _target_: trl_crl.envs.Wind
  horizon: 75

schedule:
  tasks: 40
  held_out: 20
  between: [[-0.08, -0.08], [0.08, 0.08]]
