# @package _global_
defaults:
  - override /agent: srd
  - override /mitigation: mas
