# @package _global_
# The encoder reads on past the scouting, as far as the paper's agents do.
defaults:
  - override /agent: retain

agent:
  name: retain-long-context
  encoder:
    context: 10
