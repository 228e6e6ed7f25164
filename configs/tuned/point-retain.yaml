# @package _global_
sac:
  target_entropy: -1.5  # It recognises a goal that has moved, and needs little noise to find it.

train:
  updates_per_episode: 5
