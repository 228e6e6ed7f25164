# @package _global_
defaults:
  - point-3rl
  - point-retain
