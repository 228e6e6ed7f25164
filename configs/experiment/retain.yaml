# retain in clean and noisy worlds. Add agent=scout,matched_oracle for the others in its table.
runs_root: runs/retain
agent: retain

sweep:
  seed: range(100,110)

rows:
  point: {env: point}
  rough_point:
    env: {name: point, label: rough_point, start_range: 3.0, step_noise: 0.1}
    noise: {reward: 1.0}
  late_point:
    env: {name: point, label: late_point}
    noise: {silent_steps: 4}
  reacher: {env: reacher}
  noisy_reacher:
    env: {name: reacher, label: noisy_reacher, random_starts: true}
    noise: {reward: 0.01}
  motors: {env: motors}
