# @package _global_
# The circle runs the other way.
defaults:
  - override /agent: retain

schedule:
  turns: -1.0
