# @package _global_
# Replay holds a tenth of the run.
defaults:
  - override /agent: retain
  - override /replay: reservoir

replay:
  recent: 500  # A wider window would fill it.
  capacity: ${trl_crl.product:0.1,${schedule.tasks},${schedule.episodes_per_task},${env.horizon}}
