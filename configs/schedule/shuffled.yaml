defaults:
  - rotate
  - _self_

name: shuffled
_target_: trl_crl.envs.shuffled
