# @package _global_
sac:
  gamma: 0.92

train:
  updates_per_episode: 20
