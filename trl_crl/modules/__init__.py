"""The networks, as TensorDict modules."""

from trl_crl.modules.actor import Actor, GaussianActor, SquashedGaussian, make_actor
from trl_crl.modules.critic import Critic, DiscreteCritic
from trl_crl.modules.encoder import Encoder, Posterior
from trl_crl.modules.gru import GRUEncoder
from trl_crl.modules.heads import GaussianHead
from trl_crl.modules.layout import Layout
from trl_crl.modules.linear_recurrent import LinearRecurrentEncoder
from trl_crl.modules.transformer import TransformerEncoder

__all__ = [
    "Actor",
    "Critic",
    "DiscreteCritic",
    "Encoder",
    "GRUEncoder",
    "GaussianActor",
    "GaussianHead",
    "Layout",
    "LinearRecurrentEncoder",
    "Posterior",
    "SquashedGaussian",
    "TransformerEncoder",
    "make_actor",
]
