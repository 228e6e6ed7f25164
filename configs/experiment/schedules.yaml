# scout on schedules that it was not tuned on.
runs_root: runs/schedules

sweep:
  seed: [300, 301, 302]
  env: [point, reacher]

rows:
  backwards: {agent: scout, schedule: {turns: -1.0}}
  elsewhere: {agent: scout, schedule: {start_angle: 2.0}}
  shuffled: {agent: scout, schedule: shuffled}
  fewer_longer: {agent: scout, schedule: {tasks: 12, episodes_per_task: 150}}
