# One encoder for the actor and one for each critic, each trained by its own network's loss.
name: 3rl
tuned_as: [3rl]
encoders:
  actor: {feeds: [actor], trained_by: [actor]}
  critic: {feeds: [critic], trained_by: [critic], per_critic: true}
