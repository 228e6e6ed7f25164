"""An agent is a conditioner, an algorithm and further objectives. Its wiring makes it each of the paper's."""

from trl_crl.agents.agent import Agent, Conditioned
from trl_crl.agents.conditioners import Conditioner, EncodedHistory, GivenTask
from trl_crl.agents.controller import Controller
from trl_crl.agents.dynamics import Dynamics
from trl_crl.agents.eras import BelievedEra
from trl_crl.agents.exploration import Exploration, Openings
from trl_crl.agents.policy import Policy
from trl_crl.agents.scaling import Normaliser, RewardNormaliser, Scaling
from trl_crl.agents.wiring import Role, Wiring
from trl_crl.hooks import Hooks

__all__ = [
    "Agent",
    "BelievedEra",
    "Conditioned",
    "Conditioner",
    "Controller",
    "Dynamics",
    "EncodedHistory",
    "Exploration",
    "GivenTask",
    "Hooks",
    "Normaliser",
    "Openings",
    "Policy",
    "RewardNormaliser",
    "Role",
    "Scaling",
    "Wiring",
]
