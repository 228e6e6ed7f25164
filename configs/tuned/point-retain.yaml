# @package _global_
train:
  updates_per_episode: 5
