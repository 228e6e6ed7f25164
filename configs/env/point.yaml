# @package _global_
env:
  name: point
  _target_: trl_crl.envs.PointReacher
  horizon: 50
  goal_radius: 10.0
  disc_radius: 10.0

schedule:
  tasks: 40

scaling:
  observation: ${env.goal_radius}
  reward: ${env.goal_radius}

sac:
  gamma: 0.7
  lr: 3e-3
  target_entropy: 0.5  # With less, recurrent agents now and then settle on an old goal.

replay:
  beta: 0.95

train:
  updates_per_episode: 2.5

tuned:
  # The paper's agents, read literally: a plain ReLU and an unweighted KL term.
  3rl: {agent.encoder.leak: 0.0}
  rd: {agent.encoder.leak: 0.0, agent.kl_weight: 1.0}
  srd: {agent.encoder.leak: 0.0, agent.kl_weight: 1.0}
  leaky_srd:
    agent: {encoder_lr: 3e-4, kl_weight: 0.01}
    replay: {beta: 0.8}
  scout:
    sac: {target_entropy: -1.5}  # It recognises a goal that has moved, and needs little noise to find it.
    train: {updates_per_episode: 5}
  mas: {mitigation.mas.weight: 1.0}
  distil_embedding: {mitigation.distil_embedding.weight: 0.1}
  distil_policy: {mitigation.distil_policy.weight: 1.0}
  relabel: {mitigation.relabel.weight: 10.0}
