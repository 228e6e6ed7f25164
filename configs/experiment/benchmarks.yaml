# The benchmarks beyond the paper's two.
runs_root: runs/benchmarks

sweep:
  seed: [200, 201, 202]
  env: [motors, cheetah, ant]
  agent: [sac, 3rl, srd, scout, oracle]

variant: none  # The row runs only when asked for.

rows:
  hidden_dynamics:  # For tasks that change the physics, which a reward model need not notice.
    agent:
      name: scout
      label: scout-dynamics
      encoders:
        reward: {feeds: [actor, critic, reward, transition], trained_by: [reward, transition]}
