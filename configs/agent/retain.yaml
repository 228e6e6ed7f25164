# Cuts its own past into eras, and acts as it learned to in the one that an episode is most like.
name: retain
tuned_as: [retain]
eras: 64
encoder:
  embedding: 8  # The size of an era's code.
encoder_lr: 3e-3  # Of the codes and the models.
