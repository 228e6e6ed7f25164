# Later entries win: a benchmark sets what its agents share, and an agent sets only its own.
defaults:
  - _self_
  - schedule: rotate
  - replay: window
  - exploration: null
  - env: point
  - agent: rd
  - mitigation: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0

env:
  goal_radius: null
  episodes_per_trial: 1

noise:
  reward: 0.0
  observation: 0.0
  action: 0.0
  silent_steps: 0

agent:
  name: custom
  sees_task: false
  encoders: {}
  encoder:
    name: gru
    _target_: trl_crl.modules.GRUEncoder
    context: 10
    sliding: false
    hidden: 32
    embedding: 4
    variational: false
    leak: 0.1
  encoder_lr: null
  kl_weight: 0.03
  min_std: 0.01
  sample_embedding: true
  scout_steps: 0
  standardise: null
  conditioner: null

schedule:
  steps_per_task: null
  between: null
  held_out: 0

replay:
  beta: 0.8
  recent: 500
  capacity: null
  dynamics_beta: null
  storage: memory

exploration:
  name: none
  _target_: trl_crl.agents.Exploration

mitigation: {}

scaling:
  observation: 1.0
  action: 1.0
  reward: 1.0
  task: null

network:
  hidden: [64, 64]
  layer_norm: false
  critics: 2

algorithm:
  name: sac
  _target_: trl_crl.algorithms.SAC

optimiser:
  name: adam
  _target_: trl_crl.training.optimiser.Adam
  max_norm: null

sac:
  gamma: 0.9
  tau: 0.05
  lr: 1e-3
  alpha_init: 0.1
  target_entropy: null

train:
  batch_size: 128
  steps_per_sample: 8
  updates_per_episode: 5
  updates_per_step: null
  warmup_steps: 0
  cooldown: 0.0
  num_envs: 10

evaluation:
  every: 1
  episodes: 1
  within_task: 0
  diagnostic_episodes: 8
  drift_episodes: 200

start_from:
  run: null
  keep: weights

precision: auto

run_dir: null
runs_root: runs
device: cpu
threads: 1
workers: null
compile: true
checkpoint_seconds: 30
logger: none
progress: true
report: true

# On any env, for agents whose `tuned_as` names the entry. An env's own table refines this one.
tuned:
  scout: {replay.beta: 0.5}
  retain:
    replay: {beta: 0.5, recent: 2000}
    train: {batch_size: 256}
    # Eras can be told apart only in places where each has been.
    exploration:
      name: openings
      _target_: trl_crl.agents.Openings
      share: 0.075
      max_steps: 8
      amplitude: ${scaling.action}

# What `encoder=` chooses, for any agent.
encoders:
  gru: trl_crl.modules.GRUEncoder
  linear: trl_crl.modules.LinearRecurrentEncoder
  transformer: trl_crl.modules.TransformerEncoder

# Agents that are another one with a few settings changed.
derived:
  usrd:  # srd on uniform replay.
    agent: {name: srd, label: usrd}
    replay: {beta: 0.0}
  # Continual World's baselines. They are told the tasks, or where each ends.
  finetune:
    agent: {name: sac, label: finetune}
    mitigation:
      finetune: {name: finetune, _target_: trl_crl.mitigations.FreshReplay}
  packnet:
    agent: {name: oracle, label: packnet}
    algorithm:
      name: packnet
      _target_: trl_crl.algorithms.PackNet
      prune_after: ${trl_crl.product:0.8,${trl_crl.shortest_task:}}
  clonex:
    agent: {name: oracle, label: clonex}
    algorithm:
      name: clonex
      _target_: trl_crl.algorithms.ClonEx
      exploring_steps: ${trl_crl.product:0.1,${trl_crl.shortest_task:}}
    optimiser: {max_norm: 0.1}
  matched_oracle:  # On retain's replay, batch and exploration.
    agent: {name: oracle, label: matched_oracle, tuned_as: [retain]}
  leaky_srd:  # With an encoder that does not collapse, and more old data.
    agent: {name: srd, label: leaky_srd, tuned_as: [leaky_srd]}
  distilled_srd:  # The same, with the mitigation that keeps the most on Point.
    agent: {name: srd, label: distilled_srd, tuned_as: [leaky_srd]}
    mitigation: distil_policy
  # With scout's generic aids: standardised inputs, SAC settings and update budget.
  aided_3rl:
    agent: {name: 3rl, label: aided_3rl, standardise: 0.02, tuned_as: [3rl, scout]}
  aided_srd:
    agent: {name: srd, label: aided_srd, standardise: 0.02, tuned_as: [srd, scout]}

# Where a cluster's launcher keeps its logs. Runs name their own directories.
hydra:
  output_subdir: null
  sweep:
    dir: ${runs_root}/.sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
