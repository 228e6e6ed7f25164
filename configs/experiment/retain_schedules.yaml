# retain on schedules that it was not tuned on. The first three rows also go with env=motors.
runs_root: runs/retain_schedules
agent: retain

sweep:
  seed: [120, 121, 122]
  env: [point, rough_point, late_point, reacher, noisy_reacher]

rows:
  any_order: {schedule: shuffled}
  twice_round: {schedule: cycle}
  drifting: {schedule: drift}
  few_long: {schedule: {tasks: 12, episodes_per_task: 150}}
  many_short: {schedule: {tasks: 80, episodes_per_task: 30}}
