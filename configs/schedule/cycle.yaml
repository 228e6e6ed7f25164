defaults:
  - rotate
  - _self_

name: cycle
_target_: trl_crl.envs.cycle
cycles: 2
