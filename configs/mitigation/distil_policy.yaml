# Holds the policy and the values of stored steps where they were.
distil_policy:
  name: distil_policy
  _target_: trl_crl.mitigations.Distillation
  weight: 0.1
  networks: [actor, critic]
  period: 137
  sees_boundaries: false
