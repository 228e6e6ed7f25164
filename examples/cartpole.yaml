env:
  name: cartpole
  make: cartpole.positions_only
  set_task: cartpole.set_length
  horizon: 500
schedule:
  tasks: [0.5]
  steps_per_task: 40000
agent:
  name: 3rl
  encoder: {context: 2, sliding: true}
scaling:
  observation: [1, 0.05]
  reward: 20
train:
  updates_per_step: 0.25
evaluation:
  episodes: 20
