# @package _global_
agent:
  encoder_lr: 1e-2
  kl_weight: 0.1
