# @package _global_
env:
  name: reacher
  _target_: trl_crl.envs.Reacher
  backend: ${trl_crl.on_gpu:${device},torch,mujoco}
  horizon: 50
  goal_radius: 0.15
  start_angles: [0.0, 3.141592653589793]

schedule:
  tasks: 20

scaling:
  observation: [1, 1, 1, 1, 4, 4, "${env.goal_radius}", "${env.goal_radius}"]
  action: 0.2
  reward: ${env.goal_radius}

network:
  layer_norm: true

sac:
  gamma: 0.96
  target_entropy: 0.0  # With less, even the oracle stays folded at the centre when the goal is on the far side.

replay:
  beta: 0.5

train:
  updates_per_episode: 10

agent:
  encoder_lr: 3e-4

tuned:
  srd:
    agent: {encoder_lr: 1e-3, kl_weight: 0.1}
  # Where the arm's route flips to the other way round, neighbouring goals need opposite actions.
  # The third layer can draw that edge, and the wide window rehearses the tasks on both sides of it.
  scout:
    network: {hidden: [64, 64, 64]}
    replay: {beta: 0.6, recent: 10000}
    sac: {gamma: 0.95, lr: 2e-3, target_entropy: -1.0}
    train: {updates_per_episode: 18}
