# @package _global_
# Different Gymnasium envs in turn: give env.horizon, and their ids as schedule.tasks.
defaults:
  - custom
  - _self_

env:
  name: sequence
  _target_: trl_crl.envs.EnvSequence
