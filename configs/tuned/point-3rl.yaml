# @package _global_
agent:
  encoder_lr: 1e-2
