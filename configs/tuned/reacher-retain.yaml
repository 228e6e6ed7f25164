# @package _global_
sac:
  gamma: 0.92
  target_entropy: -1.5

train:
  updates_per_episode: 20
