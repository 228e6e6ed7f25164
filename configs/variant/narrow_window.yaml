# @package _global_
# The paper's recency window. On Point, that is retain's own.
defaults:
  - override /agent: retain

agent:
  name: retain-narrow-window

replay:
  beta: 0.5
  recent: 500
