agent: 3rl
mitigation:
  small:
    name: small
    _target_: small_embeddings.SmallEmbeddings
    weight: 0.1
