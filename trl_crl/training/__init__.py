"""The learner, and the loop that collects, updates, evaluates and saves."""

from trl_crl.training.learner import Learner
from trl_crl.training.trainer import Trainer

__all__ = ["Learner", "Trainer"]
