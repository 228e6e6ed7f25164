# Each mitigation on an srd that does not collapse, beside that alone, hybrid and scout.
runs_root: runs/mitigations

sweep:
  seed: range(500,505)
  env: [point, reacher]

rows:
  srd: {agent: leaky_srd}
  srd_l2: {agent: leaky_srd, mitigation: l2}
  srd_ewc: {agent: leaky_srd, mitigation: ewc}
  srd_mas: {agent: leaky_srd, mitigation: mas}
  srd_distil_embedding: {agent: leaky_srd, mitigation: distil_embedding}
  srd_distil_policy: {agent: leaky_srd, mitigation: distil_policy}
  srd_relabel: {agent: leaky_srd, mitigation: relabel}
  hybrid: {agent: {name: hybrid, tuned_as: [leaky_srd]}}
  scout: {agent: scout}
