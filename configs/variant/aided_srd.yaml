# @package _global_
# srd with retain's generic aids: standardised inputs, SAC settings and update budget.
defaults:
  - /tuned/${env}-retain
  - override /agent: srd

agent:
  name: srd-aided
  standardise: 0.02

replay:
  beta: 0.5

sac:
  target_entropy: -1.5
