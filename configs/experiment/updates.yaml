# The paper's agents with four times the updates.
runs_root: runs/updates

sweep:
  seed: [400, 401, 402]

rows:
  3rl_point_updates: {agent: {name: 3rl, label: 3rl-updates}, env: point, train: {updates_per_episode: 10}}
  rd_point_updates: {agent: {name: rd, label: rd-updates}, env: point, train: {updates_per_episode: 10}}
  srd_point_updates: {agent: {name: srd, label: srd-updates}, env: point, train: {updates_per_episode: 10}}
  3rl_reacher_updates: {agent: {name: 3rl, label: 3rl-updates}, env: reacher, train: {updates_per_episode: 40}}
  rd_reacher_updates: {agent: {name: rd, label: rd-updates}, env: reacher, train: {updates_per_episode: 40}}
  srd_reacher_updates: {agent: {name: srd, label: srd-updates}, env: reacher, train: {updates_per_episode: 40}}
