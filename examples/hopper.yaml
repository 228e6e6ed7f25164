env:
  name: hopper
  id: Hopper-v5
  set_task: hopper.set_friction
schedule:
  tasks: [{friction: 0.5}, {friction: 1.0}, {friction: 2.0}]
