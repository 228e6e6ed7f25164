# @package _global_
# Replay holds a tenth of the run.
defaults:
  - override /agent: retain
  - override /replay: reservoir

replay:
  capacity: ${trl_crl.share_of_run:0.1}
