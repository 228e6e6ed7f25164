# The main effect in a few minutes: all keep up on Point, and only retain and the oracle remember.
runs_root: runs/quick

sweep:
  seed: [0, 1]
  agent: [sac, 3rl, retain, oracle]
