# retain on schedules that it was not tuned on.
runs_root: runs/schedules

sweep:
  seed: [300, 301, 302]
  env: [point, reacher]

rows:
  backwards: {agent: retain, schedule: {turns: -1.0}}
  elsewhere: {agent: retain, schedule: {start_angle: 2.0}}
  shuffled: {agent: retain, schedule: shuffled}
  fewer_longer: {agent: retain, schedule: {tasks: 12, episodes_per_task: 150}}
