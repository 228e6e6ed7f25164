# Recurrent Dynamics: one variational encoder, trained by the reward and transition models.
name: rd
tuned_as: [rd]
encoders:
  dynamics: {feeds: [actor, critic, reward, transition], trained_by: [reward, transition]}
encoder:
  variational: true
