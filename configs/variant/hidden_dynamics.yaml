# @package _global_
# For tasks that change the physics, which a reward model need not notice.
defaults:
  - override /agent: retain

agent:
  name: retain-dynamics
  encoders:
    reward: {feeds: [actor, critic, reward, transition], trained_by: [reward, transition]}
