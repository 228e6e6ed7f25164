# @package _global_
# 3rl with retain's generic aids: standardised inputs, SAC settings and update budget.
defaults:
  - 3rl@agent
  - _self_

agent:
  name: aided_3rl
  standardise: 0.02

replay:
  beta: 0.5
