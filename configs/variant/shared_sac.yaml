# @package _global_
# retain's encoder, on the SAC settings and update budget that the paper's agents share.
defaults:
  - override /agent: sac

agent:
  name: retain-shared-sac
  scout_steps: 2
  standardise: 0.02
  encoders:
    reward: {feeds: [actor, critic, reward], trained_by: [reward]}
  encoder:
    context: 2
  encoder_lr: 3e-3
