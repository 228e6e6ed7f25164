# retain where tasks are scored by their returns.
runs_root: runs/retain
agent: retain

sweep:
  seed: range(120,125)
  env: [cheetah, ant, sparse_sequence, turned_point, pendulum_physics]
