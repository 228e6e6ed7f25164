# Cuts its own past into eras, and acts as it learned to in the one that an episode is most like.
name: retain
tuned_as: [retain, eras]  # The oracle can share the first.
conditioner:
  name: eras
  _target_: trl_crl.agents.BelievedEra
  eras: 64
  code_size: 8
encoder_lr: 3e-3  # Of the codes and the models.
