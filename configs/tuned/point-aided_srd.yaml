# @package _global_
defaults:
  - point-srd
  - point-retain
