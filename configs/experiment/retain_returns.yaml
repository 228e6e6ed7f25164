# retain between sac and the oracle, where tasks are scored by their returns.
runs_root: runs/retain

sweep:
  seed: range(110,115)
  env: [cheetah, ant, sparse_sequence, turned_point, pendulum_physics]
  agent: [retain, sac, matched_oracle]
