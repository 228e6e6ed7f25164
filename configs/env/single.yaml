# @package _global_
# One plain Gymnasium env, with no tasks: give env.id.
defaults:
  - external
  - _self_

env:
  name: single
  set_task: trl_crl.envs.external.keep_task

schedule:
  tasks: [0]
