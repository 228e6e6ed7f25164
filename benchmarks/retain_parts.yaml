# retain, less one part in each row.
runs_root: runs/retain_parts
agent: retain

sweep:
  seed: [0, 1, 2]
  env: [rough_point, late_point, reacher, sparse_sequence, cheetah, point]

rows:
  whole: {}
  no_optimism: {agent: {name: retain, label: no_optimism, conditioner: {optimism: 0.0}}}
  one_pace: {agent: {name: retain, label: one_pace, conditioner: {latest_pace: 1.0}}}
  no_joins: {agent: {name: retain, label: no_joins, conditioner: {join: -1000.0}}}
  no_openings: {agent: {name: retain, label: no_openings}, exploration: none}
  shared_replay:
    agent: {name: retain, label: shared_replay, tuned_as: []}
    exploration: {name: openings, share: 0.075, max_steps: 8}
  no_clock:
    agent: {name: retain, label: no_clock, conditioner: {_target_: benchmarks.ablated_eras.WithoutClock}}
  every_output:
    agent: {name: retain, label: every_output, conditioner: {_target_: benchmarks.ablated_eras.EveryOutput}}
  random_codes:
    agent: {name: retain, label: random_codes, conditioner: {_target_: benchmarks.ablated_eras.RandomCodes}}
  random_features:
    agent: {name: retain, label: random_features, conditioner: {_target_: benchmarks.ablated_eras.RandomFeatures}}
  no_tails:
    agent: {name: retain, label: no_tails, conditioner: {_target_: benchmarks.ablated_eras.WithoutTails}}
