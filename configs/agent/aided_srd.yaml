# @package _global_
# srd with retain's generic aids: standardised inputs, SAC settings and update budget.
defaults:
  - srd@agent
  - _self_

agent:
  name: aided_srd
  standardise: 0.02

replay:
  beta: 0.5
