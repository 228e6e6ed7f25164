# @package _global_
# SRD on uniform replay.
defaults:
  - srd@agent
  - _self_

agent:
  name: usrd

replay:
  beta: 0.0
