# Whether scout's lead comes from its generic aids or its large replay, and how far the ceiling is.
runs_root: runs/controls

sweep:
  seed: [300, 301, 302]
  env: [point, reacher]

rows:
  aided_3rl: {agent: aided_3rl}
  aided_srd: {agent: aided_srd}
  all_at_once:  # Not continual: the ceiling for an agent without task labels.
    agent: scout
    schedule: interleaved
  small_replay:  # Replay holds a tenth of the run.
    agent: scout
    replay:
      name: reservoir
      recent: 500  # A wider window would fill it.
      capacity: ${trl_crl.product:0.1,${schedule.tasks},${schedule.episodes_per_task},${env.horizon}}
