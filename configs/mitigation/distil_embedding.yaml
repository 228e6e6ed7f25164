# Holds the embeddings of stored episodes where they were.
distil_embedding:
  name: distil_embedding
  _target_: trl_crl.mitigations.Distillation
  weight: 0.01
  networks: [encoder]
  period: 137
  sees_boundaries: false
