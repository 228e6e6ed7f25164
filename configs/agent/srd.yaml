# Separate Recurrent Dynamics: one variational encoder for each model, and SAC sees both.
name: srd
tuned_as: [srd]
encoders:
  reward: {feeds: [actor, critic, reward], trained_by: [reward]}
  transition: {feeds: [actor, critic, transition], trained_by: [transition]}
encoder:
  variational: true
