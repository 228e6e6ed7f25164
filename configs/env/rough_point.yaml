# @package _global_
# Point, with noise on its starts, its moves and its rewards.
defaults:
  - point
  - _self_

env:
  name: rough_point
  start_range: 3.0
  step_noise: 0.1

noise:
  reward: 1.0
