name: prioritised
_target_: trl_crl.replay.prioritised_mixture
alpha: 0.6
correction: 0.4
