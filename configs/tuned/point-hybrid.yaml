# @package _global_
defaults:
  - point-rd
