"""TorchRL loss modules."""

from trl_crl.objectives.dynamics import DynamicsLoss
from trl_crl.objectives.sac import ConditionedDiscreteSACLoss, ConditionedLoss, ConditionedSACLoss

__all__ = ["ConditionedDiscreteSACLoss", "ConditionedLoss", "ConditionedSACLoss", "DynamicsLoss"]
