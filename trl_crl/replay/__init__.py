"""Episode replay, and samplers that favour recent data."""

from trl_crl.replay.buffer import EpisodeBuffer
from trl_crl.replay.mixture import MixtureSampler
from trl_crl.replay.recency import DecaySampler, WindowSampler, prioritised_mixture, recency_mixture
from trl_crl.replay.reservoir import ReservoirMixture, ReservoirWriter
from trl_crl.replay.storage import EpisodeStorage

__all__ = [
    "DecaySampler",
    "EpisodeBuffer",
    "EpisodeStorage",
    "MixtureSampler",
    "ReservoirMixture",
    "ReservoirWriter",
    "WindowSampler",
    "prioritised_mixture",
    "recency_mixture",
]
