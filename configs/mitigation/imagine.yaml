# Rehearses imagined steps from stored states under other embeddings.
imagine:
  name: imagine
  _target_: trl_crl.mitigations.ModelReplay
  weight: 1.0
  networks: [actor, critic]
  imagine: true
