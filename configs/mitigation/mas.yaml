# Holds each weight in proportion to its effect on the network's output.
mas:
  name: mas
  _target_: trl_crl.mitigations.MAS
  weight: 0.01
  networks: [encoder, actor]
  period: 137
  sees_boundaries: false
  samples: 32
