defaults:
  - rotate
  - _self_

name: drift
_target_: trl_crl.envs.drift
