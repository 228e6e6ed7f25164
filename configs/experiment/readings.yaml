# Other readings of the paper, to find when embeddings collapse or drift.
runs_root: runs/readings

sweep:
  seed: [400, 401, 402]
  env: [point, reacher]

rows:
  3rl_leaky: {agent: {name: 3rl, label: 3rl-leaky, encoder: {leak: 0.1}}}
  rd_leaky: {agent: {name: rd, label: rd-leaky, encoder: {leak: 0.1}}}
  srd_leaky: {agent: {name: srd, label: srd-leaky, encoder: {leak: 0.1}}}
  # The KL term counts once in an episode's 50 steps.
  rd_light: {agent: {name: rd, label: rd-light, kl_weight: 0.02}}
  srd_light: {agent: {name: srd, label: srd-light, kl_weight: 0.02}}
  rd_both: {agent: {name: rd, label: rd-both, kl_weight: 0.02, encoder: {leak: 0.1}}}
  srd_both: {agent: {name: srd, label: srd-both, kl_weight: 0.02, encoder: {leak: 0.1}}}
  # With ten times the share of old data too.
  3rl_old: {agent: {name: 3rl, label: 3rl-old, encoder: {leak: 0.1}}, replay: {beta: 0.5}}
  rd_old: {agent: {name: rd, label: rd-old, kl_weight: 0.02, encoder: {leak: 0.1}}, replay: {beta: 0.5}}
  srd_old: {agent: {name: srd, label: srd-old, kl_weight: 0.02, encoder: {leak: 0.1}}, replay: {beta: 0.5}}
  oracle_old: {agent: {name: oracle, label: oracle-old}, replay: {beta: 0.5}}
  3rl_history: {agent: {name: 3rl, label: 3rl-history, encoder: {context: null}}}
