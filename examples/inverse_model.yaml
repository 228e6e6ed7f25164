agent: 3rl
mitigation:
  inverse:
    name: inverse
    _target_: inverse_model.InverseModel
    weight: 1.0
