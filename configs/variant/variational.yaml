# @package _global_
# Sampled embeddings and a KL term, as the paper's dynamics agents have.
defaults:
  - override /agent: retain

agent:
  name: retain-variational
  encoder:
    variational: true
