# Later entries win: a benchmark sets what its agents share, and an agent sets only its own.
defaults:
  - _self_
  - schedule: rotate
  - replay: window
  - exploration: none
  - env: point
  - agent: rd
  - optional tuned: ${env}-${agent}
  - mitigation: none
  - variant: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0

agent:
  sees_task: false
  encoders: {}
  encoder:
    name: gru
    _target_: trl_crl.modules.GRUEncoder
    context: 10
    hidden: 32
    embedding: 4
    variational: false
  encoder_lr: null
  kl_weight: 0.03
  min_std: 0.01
  sample_embedding: true
  scout_steps: 0
  standardise: null

replay:
  beta: 0.8
  recent: 500
  capacity: null
  dynamics_beta: null
  storage: memory

scaling:
  observation: 1.0
  action: 1.0
  reward: 1.0

network:
  hidden: [64, 64]
  layer_norm: false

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
  num_envs: 10

evaluation:
  every: 1
  episodes: 1
  diagnostic_episodes: 8
  drift_episodes: 200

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

hydra:
  # Runs name their own directories.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${runs_root}/.sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
  help:
    template: |
      Train an agent on a sequence of hidden tasks.

      python -m trl_crl.train [SETTINGS.yaml] [key=value ...]     one run; the same command resumes it
      python -m trl_crl.train -m key=a,b ...                      a sweep
      python -m trl_crl.train --cfg job ...                       print the settings and stop

      == Groups ==
      $APP_CONFIG_GROUPS
      == Keys ==
      ${trl_crl.keys:}
