env:
  name: pendulum
  id: Pendulum-v1
  set_task: pendulum.set_gravity
  horizon: 200
schedule:
  tasks: [4, 8, 12]
  episodes_per_task: 24
scaling:
  observation: [1, 1, 8]
  reward: 8
