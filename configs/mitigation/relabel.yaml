# Rehearses stored steps under other embeddings, with rewards from the reward model.
relabel:
  name: relabel
  _target_: trl_crl.mitigations.ModelReplay
  weight: 0.01
  networks: [actor, critic]
  imagine: false
