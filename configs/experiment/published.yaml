# pomdp-baselines' benchmarks, with one agent and one set of settings. Each row sets only its budget.
runs_root: runs/published

sweep:
  seed: range(100,105)

agent:
  name: recurrent
  encoders:
    shared: {feeds: [actor, critic], trained_by: [critic]}
  encoder: {context: null, hidden: 32, embedding: 8}
  encoder_lr: 3e-4
schedule: interleaved
network:
  hidden: [128, 128]
algorithm:
  entropy_per_action: -2.0  # With more, it never finds the goal against a strong wind.
replay:
  beta: 0.0
train:
  batch_size: 384
  steps_per_sample: 48
  cooldown: 0.5
  num_envs: 8
evaluation:
  diagnostic_episodes: 2

rows:
  semicircle:
    env: semicircle
    schedule: {steps_per_task: 6200}
    train: {updates_per_step: 0.12}
    evaluation: {every: 20, episodes: 10}
  wind:
    env: wind
    schedule: {steps_per_task: 6300}
    train: {updates_per_step: 0.25}
    evaluation: {every: 10, episodes: 1}
  pendulum_v:
    env: pendulum_v
    schedule: {steps_per_task: 49600}
    train: {updates_per_step: 0.48}
    evaluation: {episodes: 512}
  cheetah_vel:
    env: cheetah_vel
    schedule: {steps_per_task: 24000}
    train: {updates_per_step: 0.0625}
    evaluation: {every: 50, episodes: 2}
