"""Off-policy algorithms, as parts over TorchRL's loss modules."""

from trl_crl.algorithms.base import Algorithm
from trl_crl.algorithms.clonex import ClonEx
from trl_crl.algorithms.packnet import PackNet
from trl_crl.algorithms.sac import SAC

__all__ = ["SAC", "Algorithm", "ClonEx", "PackNet"]
