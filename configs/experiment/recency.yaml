# The paper's figure 2c: RD with each share of recent data.
runs_root: runs/recency

sweep:
  seed: range(400,410)
  agent: [rd]
  replay.beta: [0, 0.25, 0.5, 0.75, 1]
