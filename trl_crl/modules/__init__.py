"""The networks, as TensorDict modules."""

from trl_crl.modules.actor import SquashedGaussian, make_actor
from trl_crl.modules.critic import Critic
from trl_crl.modules.encoder import GRUEncoder, Posterior
from trl_crl.modules.heads import GaussianHead

__all__ = ["Critic", "GRUEncoder", "GaussianHead", "Posterior", "SquashedGaussian", "make_actor"]
