algorithm:
  name: td3
  _target_: td3.TD3
  noise: 0.3
