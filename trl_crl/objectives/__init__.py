"""TorchRL loss modules."""

from trl_crl.objectives.dynamics import DynamicsLoss
from trl_crl.objectives.sac import ConditionedSACLoss

__all__ = ["ConditionedSACLoss", "DynamicsLoss"]
