# @package _global_
# 3rl with retain's generic aids: standardised inputs, SAC settings and update budget.
defaults:
  - /tuned/${env}-retain
  - override /agent: 3rl

agent:
  name: 3rl-aided
  standardise: 0.02

replay:
  beta: 0.5

sac:
  target_entropy: -1.5
