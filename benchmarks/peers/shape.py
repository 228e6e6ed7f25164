"""The problem size that every contender in a benchmark shares."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    observation: int = 8
    action: int = 2
    horizon: int = 50
    hidden: tuple[int, ...] = (64, 64)
    batch_size: int = 256
    steps_per_sample: int = 8
    context: int = 10
    gru_hidden: int = 64
    embedding: int = 4
    gamma: float = 0.9
    entropy: float = -1.0  # The target, for each action.
