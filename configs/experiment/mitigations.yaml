# Each mitigation on srd, beside srd alone, hybrid and scout.
runs_root: runs/mitigations

sweep:
  seed: range(300,305)
  env: [point, reacher]

rows:
  srd: {agent: srd}
  srd_l2: {agent: srd, mitigation: l2}
  srd_ewc: {agent: srd, mitigation: ewc}
  srd_mas: {agent: srd, mitigation: mas}
  srd_distil_embedding: {agent: srd, mitigation: distil_embedding}
  srd_distil_policy: {agent: srd, mitigation: distil_policy}
  srd_relabel: {agent: srd, mitigation: relabel}
  hybrid: {agent: hybrid}
  scout: {agent: scout}
