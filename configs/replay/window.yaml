name: window
_target_: trl_crl.replay.recency_mixture
shape: window
