env:
  name: cliff
  _target_: cliff.Cliff
  horizon: 20
schedule:
  tasks: [-0.7, 0.0, 0.7]
  episodes_per_task: 60
sac:
  gamma: 0.8
