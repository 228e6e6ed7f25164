# @package _global_
# Fewer tasks, each longer.
defaults:
  - override /agent: retain

schedule:
  tasks: 12
  episodes_per_task: 150
