# retain where a task has an error, in clean and noisy worlds.
runs_root: runs/retain
agent: retain

sweep:
  seed: range(120,130)

rows:
  point: {env: point}
  rough_point: {env: rough_point}
  late_point: {env: late_point}
  reacher: {env: reacher}
  noisy_reacher: {env: noisy_reacher}
  backwards_reacher:
    env: {name: reacher, label: backwards_reacher}
    schedule: {turns: -1.0, start_angle: "${seed}"}  # In radians, so seeds in a row go round the circle.
  motors: {env: motors}
