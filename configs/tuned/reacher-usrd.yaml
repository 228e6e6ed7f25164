# @package _global_
defaults:
  - reacher-srd
