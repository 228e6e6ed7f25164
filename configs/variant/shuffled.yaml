# @package _global_
# The tasks come in a random order.
defaults:
  - override /agent: retain
  - override /schedule: shuffled
