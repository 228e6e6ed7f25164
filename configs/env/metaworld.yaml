# @package _global_
defaults:
  - sequence
  - _self_

env:
  name: metaworld
  make: trl_crl.envs.metaworld.metaworld
  horizon: 200

schedule:
  tasks: [window-close, handle-press-side, faucet-close, drawer-close, plate-slide, window-open]
  steps_per_task: ${trl_crl.unless:${.episodes_per_task},100000}

scaling:
  # Places count in tenths of a metre. Units fitted to the first task would magnify what it barely moves.
  observation: [
    0.1, 0.1, 0.1, 1, 0.1, 0.1, 0.1, 1, 1, 1, 1, 0.1, 0.1, 0.1, 1, 1, 1, 1,  # The hand, and two objects.
    0.1, 0.1, 0.1, 1, 0.1, 0.1, 0.1, 1, 1, 1, 1, 0.1, 0.1, 0.1, 1, 1, 1, 1,  # The same, a step before.
    0.1, 0.1, 0.1,  # The goal.
  ]

network:
  hidden: [128, 128]

replay:
  # Every episode has its own goal, and a window of one round fits the policy to only four.
  recent: &window ${trl_crl.product:0.2,${trl_crl.shortest_task:}}

tuned:
  retain: {replay.recent: *window}
  # Its models fit contacts poorly, so most rounds look like a new task. Few eras and slow codes help.
  eras: {agent.conditioner.eras: 10, agent.encoder_lr: 5e-4}

train:
  updates_per_step: 0.25

evaluation:
  episodes: 8
  diagnostic_episodes: 2
  within_task: 5
