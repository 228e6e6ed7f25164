# @package _global_
defaults:
  - override /agent: aided_3rl
