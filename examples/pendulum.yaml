env:
  name: pendulum
  id: Pendulum-v1
  set_task: pendulum.set_gravity
schedule:
  tasks: [4, 8, 12]
