# @package _global_
# Any Gymnasium or TorchRL env: give env.id or env.make, then env.set_task, env.horizon and schedule.tasks.
defaults:
  - custom
  - _self_

env:
  name: external
  _target_: trl_crl.envs.External
  set_task: ???
