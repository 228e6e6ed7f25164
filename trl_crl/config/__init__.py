"""From Hydra's overrides to a checked config, and from that to the objects of a run."""
