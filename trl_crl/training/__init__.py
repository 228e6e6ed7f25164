"""The learner, and the loop that collects, updates, evaluates and saves."""

from trl_crl.training.clock import Clock
from trl_crl.training.collector import EpisodeCollector
from trl_crl.training.learner import Learner
from trl_crl.training.optimiser import Adam, Optimiser
from trl_crl.training.trainer import Trainer

__all__ = ["Adam", "Clock", "EpisodeCollector", "Learner", "Optimiser", "Trainer"]
