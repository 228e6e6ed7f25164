# @package _global_
defaults:
  - reacher-retain
