# Holds every weight near its value at the last consolidation.
l2:
  name: l2
  _target_: trl_crl.mitigations.L2
  weight: 0.01
  networks: [encoder, actor]
  period: 137
  sees_boundaries: false
