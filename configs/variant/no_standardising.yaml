# @package _global_
# The encoder reads transitions as the paper's agents do.
defaults:
  - override /agent: retain

agent:
  name: retain-no-standardising
  standardise: null
