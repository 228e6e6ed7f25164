# @package _global_
# Point, with tasks that change both the reward and the dynamics.
defaults:
  - point
  - _self_

env:
  name: turned_point
  _target_: trl_crl.envs.TurnedPoint
