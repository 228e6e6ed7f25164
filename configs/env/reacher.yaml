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

replay:
  beta: 0.95

train:
  updates_per_episode: 10

tuned:
  # The paper's agents, read literally: a plain ReLU and an unweighted KL term.
  3rl: {agent.encoder.leak: 0.0}
  rd: {agent.encoder.leak: 0.0, agent.kl_weight: 1.0}
  srd: {agent.encoder.leak: 0.0, agent.kl_weight: 1.0}
  leaky_srd: {replay.beta: 0.5}
  distil_policy: {mitigation.distil_policy.weight: 1.0}
  # Where the arm's route flips to the other way round, neighbouring goals need opposite actions.
  # The third layer can draw that edge, and the wide window rehearses the tasks on both sides of it.
  scout:
    network: {hidden: [64, 64, 64]}
    replay: {beta: 0.6, recent: 10000}
    sac: {gamma: 0.95, lr: 2e-3, target_entropy: -1.0}
    train: {updates_per_episode: 18}
