# @package _global_
# Semi-Circle's goals in turn, in single episodes.
defaults:
  - custom
  - _self_

env:
  name: sparse_sequence
  _target_: trl_crl.envs.SemiCircle
  horizon: 60

schedule:
  tasks: [0.0, 0.63, 1.26, 1.88, 2.51, 3.14]
  episodes_per_task: 400

train:
  updates_per_step: 0.25

evaluation:
  episodes: 16
