# Point, with ever more noise on its rewards. The goal's radius is 10.
runs_root: runs/retain_noise

sweep:
  seed: [120, 121, 122]
  agent: [retain, scout, matched_oracle]
  noise.reward: [0.1, 0.3, 1, 3, 10]
