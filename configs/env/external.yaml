# @package _global_
# Any Gymnasium or TorchRL env: give env.id (or env.make and env.horizon), env.set_task and schedule.tasks.
defaults:
  - custom
  - _self_

env:
  name: external
  _target_: trl_crl.envs.External
  set_task: ???
  horizon: ${trl_crl.time_limit:}
