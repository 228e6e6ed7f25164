# @package _global_
# The shared network size. On Point, that is retain's own.
defaults:
  - override /agent: retain

agent:
  name: retain-two-layers

network:
  hidden: [64, 64]
