# Not continual: every task at once, as the ceiling for an agent without task labels.
defaults:
  - rotate
  - _self_

name: interleaved
_target_: trl_crl.envs.interleaved
