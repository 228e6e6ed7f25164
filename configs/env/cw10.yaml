# @package _global_
# Continual World's sequence, at its full length and network size: for a cluster.
defaults:
  - metaworld
  - _self_

env:
  name: cw10

schedule:
  tasks: [hammer, push-wall, faucet-close, push-back, stick-pull, handle-press-side, push, shelf-place, window-close, peg-unplug-side]
  steps_per_task: ${trl_crl.unless:${.episodes_per_task},1000000}

network:
  hidden: [256, 256, 256, 256]

sac:
  gamma: 0.99
  tau: 0.005

tuned:
  eras: {agent.conditioner.eras: 16}

train:
  updates_per_step: 1.0

evaluation:
  within_task: 50
