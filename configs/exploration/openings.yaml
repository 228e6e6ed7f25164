name: openings
_target_: trl_crl.agents.Openings
share: 0.2
max_steps: 11
amplitude: ${scaling.action}
