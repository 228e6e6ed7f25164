name: decay
_target_: trl_crl.replay.recency_mixture
shape: decay
