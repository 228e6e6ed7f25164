# @package _global_
# The circle starts elsewhere.
defaults:
  - override /agent: retain

schedule:
  start_angle: 2.0
