agent:
  name: 3rl
  encoder:
    name: lstm
    _target_: lstm.LSTM
