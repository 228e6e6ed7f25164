# @package _global_
# Where the arm's route flips to the other way round, neighbouring goals need opposite actions.
# The third layer can draw that edge, and the wide window rehearses the tasks on both sides of it.
network:
  hidden: [64, 64, 64]

replay:
  beta: 0.6
  recent: 10000

sac:
  gamma: 0.95
  lr: 2e-3
  target_entropy: -1.0

train:
  updates_per_episode: 18
