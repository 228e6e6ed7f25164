# @package _global_
agent:
  encoder_lr: 3e-4
  kl_weight: 0.01
