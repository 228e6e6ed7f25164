# Every agent on the full sequence of both benchmarks, on the reporting seeds.
runs_root: runs/paper

sweep:
  seed: range(400,410)
  env: [point, reacher]
  agent: [sac, 3rl, rd, srd, usrd, oracle]
