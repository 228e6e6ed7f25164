# @package _global_
# Reacher, with Gymnasium's random starts and noise on its rewards.
defaults:
  - reacher
  - _self_

env:
  name: noisy_reacher
  random_starts: true

noise:
  reward: 0.01
