# scout without each of its parts in turn.
runs_root: runs/ablation

sweep:
  seed: [300, 301, 302]
  env: [point, reacher]

rows:
  no_scouting:  # The policy chooses the steps that the encoder reads.
    agent: {name: scout, label: scout-no-scouting, scout_steps: 0}
  long_context:  # The encoder reads on past the scouting, as far as the paper's agents do.
    agent: {name: scout, label: scout-long-context, encoder: {context: 10}}
  no_standardising:  # The encoder reads transitions as the paper's agents do.
    agent: {name: scout, label: scout-no-standardising, standardise: null}
  variational:  # Sampled embeddings and a KL term, as the paper's dynamics agents have.
    agent: {name: scout, label: scout-variational, encoder: {variational: true}}
  shared_sac:  # scout's encoder, on the SAC settings and update budget that the paper's agents share.
    agent: {name: scout, label: scout-shared-sac, tuned_as: []}
  two_layers:  # The shared network size. On Point, that is scout's own.
    agent: {name: scout, label: scout-two-layers}
    network: {hidden: [64, 64]}
  narrow_window:  # The paper's recency window. On Point, that is scout's own.
    agent: {name: scout, label: scout-narrow-window}
    replay: {beta: 0.5, recent: 500}
