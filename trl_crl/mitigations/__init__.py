"""Methods against forgetting, which compose with any agent and with each other."""

from trl_crl.mitigations.base import Mitigation, PeriodicMitigation
from trl_crl.mitigations.distillation import Distillation
from trl_crl.mitigations.fresh_replay import FreshReplay
from trl_crl.mitigations.model_replay import ModelReplay
from trl_crl.mitigations.regularisation import EWC, L2, MAS
from trl_crl.mitigations.unit_weights import UnitWeights

__all__ = [
    "EWC",
    "L2",
    "MAS",
    "Distillation",
    "FreshReplay",
    "Mitigation",
    "ModelReplay",
    "PeriodicMitigation",
    "UnitWeights",
]
