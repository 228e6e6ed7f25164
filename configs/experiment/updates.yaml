# The paper's agents with four times the updates.
runs_root: runs/updates

sweep:
  seed: [400, 401, 402]
  agent: [3rl, rd, srd]

rows:
  point_updates: {env: point, train: {updates_per_episode: 10}}
  reacher_updates: {env: reacher, train: {updates_per_episode: 40}}
