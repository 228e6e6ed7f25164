name: none
_target_: trl_crl.agents.Exploration
