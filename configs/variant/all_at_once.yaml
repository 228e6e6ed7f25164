# @package _global_
# Not continual: the ceiling for an agent without task labels.
defaults:
  - override /agent: retain
  - override /schedule: interleaved
