# @package _global_
defaults:
  - reacher-srd
  - reacher-retain
