# Opens each episode with the same two actions, and its encoder reads only what they bring.
name: scout
tuned_as: [scout]
scout_steps: 2
standardise: 0.02
encoders:
  reward: {feeds: [actor, critic, reward], trained_by: [reward]}
encoder:
  context: 2
encoder_lr: 3e-3
