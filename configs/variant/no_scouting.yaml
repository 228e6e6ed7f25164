# @package _global_
# The policy chooses the steps that the encoder reads.
defaults:
  - override /agent: retain

agent:
  name: retain-no-scouting
  scout_steps: 0
