# As rd, but the critics train the encoder too.
name: hybrid
tuned_as: [rd]
encoders:
  shared: {feeds: [actor, critic, reward, transition], trained_by: [critic, reward, transition]}
encoder:
  variational: true
