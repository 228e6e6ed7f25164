# Holds each weight in proportion to its Fisher information.
ewc:
  name: ewc
  _target_: trl_crl.mitigations.EWC
  weight: 0.01
  networks: [encoder, actor]
  period: 137
  sees_boundaries: false
  samples: 32
  decay: 0.9
