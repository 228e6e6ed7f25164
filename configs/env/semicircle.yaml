# @package _global_
defaults:
  - custom
  - _self_

env:
  name: semicircle
  _target_: trl_crl.envs.SemiCircle
  horizon: 60
  episodes_per_trial: 2

schedule:
  tasks: 80
  held_out: 20
  between: [0.0, 3.141592653589793]
