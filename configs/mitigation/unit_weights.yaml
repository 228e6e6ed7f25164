# Keeps each hidden unit's weights at length 1, so that it goes on learning.
unit_weights:
  name: unit_weights
  _target_: trl_crl.mitigations.UnitWeights
