# @package _global_
# Point, whose rewards start late.
defaults:
  - point
  - _self_

env:
  name: late_point

noise:
  silent_steps: 4
