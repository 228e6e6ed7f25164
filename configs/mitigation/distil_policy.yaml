# Holds the policy and the values of stored steps where they were.
distil_policy:
  name: distil_policy
  _target_: trl_crl.mitigations.Distillation
  weight: "${trl_crl.by_env:{point: 1.0, other: 0.1}}"
  networks: [actor, critic]
  period: 137
  sees_boundaries: false
