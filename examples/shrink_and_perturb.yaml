mitigation:
  shrink:
    name: shrink_and_perturb
    _target_: shrink_and_perturb.ShrinkAndPerturb
    period: 500
